"""The CPU kernels on several threads, and at offsets past 32 bits."""

import copy
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import hmlgsn_fast as hf
from hmlgsn_fast.ops.backends import cpu

from ..targets.cpu import native_module
from .harness import assert_accurate, assert_matches_reference, assert_same_bits, make_case

LENGTHS = [(7 * i) % 31 for i in range(70)]

pytestmark = pytest.mark.usefixtures("cpu_target")


def test_the_convolution_is_right_and_repeatable(target, threads):
    case = make_case(LENGTHS, 100, 16)
    assert_matches_reference(case, target)
    first = case.results("cpu")
    for _ in range(10):
        assert_same_bits(case.results("cpu"), first)


def test_the_network_is_right_and_repeatable(threads):
    case = make_case(LENGTHS, 100)
    torch.manual_seed(0)
    net = hf.HMLGSN(100, hidden_size=20).eval()

    def results(backend, dtype=torch.float32):
        changed, x = copy.deepcopy(net).to(dtype), case.x.detach().to(dtype).requires_grad_()
        changed.backend = backend
        out = changed.encode(x, case.lengths)
        return [out, *torch.autograd.grad(out.sum(), [x, *changed.rnn.parameters()])]

    first = results("cpu")
    for values in zip(
        first, results("reference", torch.float64), results("reference"), strict=True
    ):
        assert_accurate(*values)
    for _ in range(5):
        assert_same_bits(results("cpu"), first)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a sparse file")
def test_offsets_are_64_bit(tmp_path):
    case, stride = make_case((5, 5), padded=False), 2**31 + 8
    # A sparse file: only the two sentences take any room.
    room = np.memmap(tmp_path / "words", np.float32, "w+", shape=stride + 30)
    far = torch.from_numpy(room).as_strided(case.x.shape, (stride, 6, 1)).copy_(case.x)
    (tmp_path / "words").unlink()
    assert_same_bits(replace(case, x=far).results("cpu"), case.results("cpu"))
    gru = hf.BiGRU(6, 4, "cpu")
    assert_same_bits(gru(far), gru(case.x))


@pytest.mark.skipif(torch.__version__ < "2.10" and sys.platform != "linux", reason="has none")
def test_torchs_threads_are_found(threads):
    assert cpu.thread_count() == torch.get_num_threads() > 1


def thread_ids():
    return set(os.listdir("/proc/self/task"))


@pytest.mark.skipif(sys.platform != "linux", reason="lists threads in /proc")
@pytest.mark.parametrize("threads", [8, 16], indirect=True)
@pytest.mark.parametrize("older_torch", [False, True])
def test_no_call_starts_a_thread(threads, older_torch):
    def results(layer):
        out = tree_leaves(layer(x))[0]
        return [out, *torch.autograd.grad(out, list(layer.parameters()), out)]

    torch.manual_seed(0)
    x, layers = torch.randn(6, 9, 100), [hf.LSTM(100, 64, 2), hf.GroupCNN(100), hf.BiGRU(100, 300)]
    parallel_for, openmp = cpu.torch_threads()
    try:
        native_module().use_threads(0, 0)  # the same parts, one after another
        expected = [results(layer) for layer in layers]
        native_module().use_threads(0 if older_torch else parallel_for, openmp)
        torch.ones(1 << 22).add_(1)  # torch starts its own
        before = thread_ids()
        for layer, wanted in zip(layers, expected, strict=True):
            assert_same_bits(results(layer), wanted)
            assert thread_ids() <= before
    finally:
        native_module().use_threads(parallel_for, openmp)
