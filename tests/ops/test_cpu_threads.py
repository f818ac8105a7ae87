"""The CPU kernels on several threads, and at offsets past 32 bits."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import hmlgsn_fast as hf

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


def test_offsets_are_64_bit(tmp_path):
    case, stride = make_case((5, 5), padded=False), 2**31 + 8
    # A sparse file: only the two sentences take any room.
    room = np.memmap(tmp_path / "words", np.float32, "w+", shape=stride + 30)
    far = torch.from_numpy(room).as_strided(case.x.shape, (stride, 6, 1)).copy_(case.x)
    (tmp_path / "words").unlink()
    assert_same_bits(replace(case, x=far).results("cpu"), case.results("cpu"))
    gru = hf.BiGRU(6, 4, "cpu")
    assert_same_bits(gru(far), gru(case.x))
