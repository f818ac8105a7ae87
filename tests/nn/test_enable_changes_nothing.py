"""Under `hf.enable()` a program does what it does without, on any thread."""

import subprocess
import sys
import threading
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

import hmlgsn_fast as hf

from .test_accelerate import kernels_run_by

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR", "ignore::DeprecationWarning")


def log_of_a_smoothed_filter_bank():
    """Each band is loud for a few frames and then silent, so every frame has the same norm."""
    power = torch.full((2, 256, 200), 1e-9)
    for frame in range(200):
        power[:, frame // 5 % 4 :: 4, frame] = 1e3
    weight = torch.eye(256)[:96, :, None] * torch.tensor([0.25, 0.5, 0.25])
    return functional.conv1d(power, weight).log()


def the_future_does_not_reach_the_past():
    conv, x = nn.Conv1d(256, 256, 3), torch.randn(4, 256, 64)
    changed = torch.cat([x[..., :29], torch.randn(4, 256, 35)], 2)
    return torch.equal(*(conv(functional.pad(each, (2, 0)))[..., :29] for each in (x, changed)))


def whole_numbers():
    out = functional.conv1d(torch.randn(8, 256, 40).sign(), torch.randn(128, 256, 3).sign())
    return out.sign().long(), out.frac().any()


def changed_before_backward(layer, name, x):
    out = layer(x)
    getattr(layer, name).detach().add_(1)
    (out[0] if isinstance(out, tuple) else out).sum().backward()
    return [values.grad for values in layer.parameters()]


def output_detached_in_place():
    return nn.GRU(8, 8, batch_first=True)(torch.randn(2, 3, 8))[0].detach_()


def second_derivative_of_a_linear_loss():
    conv = nn.Conv1d(256, 128, 3)
    [grad] = torch.autograd.grad(
        conv(torch.randn(8, 256, 40)).sum(), conv.weight, create_graph=True
    )
    grad.square().sum().backward()
    return conv.weight.grad


def strides():
    x, weight = torch.randn(8, 256, 40), torch.randn(128, 3, 256).mT
    one_position = torch.randn(8, 1, 256).mT
    pairs = [
        (x, weight),
        (x.mT.contiguous().mT, weight.contiguous()),
        (one_position, weight.contiguous()),
    ]
    return [torch.conv1d(*pair, padding=2).stride() for pair in pairs]


def sparse_weights():
    cell = nn.GRUCell(4, 5)
    cell.weight_ih = nn.Parameter(cell.weight_ih.detach().to_sparse_csr(), requires_grad=False)
    return cell(torch.randn(3, 4))


def a_bias_that_broadcasts():
    weights = torch.randn(15, 4), torch.randn(15, 5), torch.randn(1), torch.randn(15)
    return torch.gru_cell(torch.randn(3, 4), torch.randn(3, 5), *weights)


def no_samples():
    return nn.Conv1d(4, 5, 3)(torch.ones(0, 4, 9))


def the_reference_is_plain_torch():
    return kernels_run_by(lambda: hf.HMLGSN(8, backend="reference").encode(torch.randn(3, 4, 8)))


@torch.no_grad()
def a_trace_follows_its_input():
    return torch.jit.trace(nn.Conv1d(4, 5, 3), torch.ones(1, 4, 9))(torch.randn(2, 4, 7))


def a_scripted_model_trains():
    model = torch.jit.script(
        nn.Sequential(nn.Conv2d(1, 40, (3, 70)), nn.ReLU(), nn.Conv2d(40, 3, 1))
    )
    for _ in range(4):  # it is optimised after a few calls
        model.zero_grad()
        model(torch.randn(9, 1, 30, 70)).mean().backward()
    return [values.grad for values in model.parameters()]


PROGRAMS = {
    program.__name__: program
    for program in (
        *(log_of_a_smoothed_filter_bank, the_future_does_not_reach_the_past, whole_numbers),
        *(output_detached_in_place, second_derivative_of_a_linear_loss, strides, sparse_weights),
        *(
            a_bias_that_broadcasts,
            no_samples,
            the_reference_is_plain_torch,
            a_scripted_model_trains,
            a_trace_follows_its_input,
        ),
    )
} | {
    f"{name} of {kind.__name__} changed before backward": (
        lambda kind=kind, name=name, shape=shape: changed_before_backward(
            kind(8, 8), name, torch.randn(shape)
        )
    )
    for kind, shape, names in [
        (nn.GRU, (3, 2, 8), ("bias_ih_l0", "bias_hh_l0", "weight_ih_l0")),
        (nn.GRU, (1, 2, 8), ("weight_hh_l0",)),
        (nn.LSTMCell, (2, 8), ("bias_ih", "weight_ih", "weight_hh")),
    ]
    for name in names
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_without_enable(name):
    torch.manual_seed(0)
    expected = PROGRAMS[name]()
    torch.manual_seed(0)
    with hf.enable():
        actual = PROGRAMS[name]()
    torch.testing.assert_close(actual, expected)


def test_a_changed_weight_that_a_derivative_needs_still_raises():
    with hf.enable():
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            changed_before_backward(nn.GRU(8, 8), "weight_hh_l0", torch.randn(3, 2, 8))
        out = (gru := nn.GRU(8, 8))(torch.randn(3, 2, 8))[0]
        gru.bias_ih_l0.detach().add_(1)
        with pytest.raises(RuntimeError, match="changed in place"):
            torch.autograd.grad(out.sum(), gru.weight_hh_l0, create_graph=True)


def is_on():
    return bool(kernels_run_by(lambda: nn.GRUCell(2, 2)(torch.ones(1, 2))))


def test_it_is_on_while_any_block_is_open():
    first, second = hf.enable(), hf.enable()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert is_on()
    second.__exit__(None, None, None)
    assert not is_on()


BLOCKS_ON_THREADS = """
import threading, torch, hmlgsn_fast as hf
lstm, conv, errors = torch.nn.LSTM(32, 32), torch.nn.Conv1d(8, 8, 3), []
def handle():
    for _ in range(500):
        try:
            with hf.enable(): lstm(torch.randn(20, 4, 32)), conv(torch.randn(2, 8, 9))
        except Exception as error: errors.append(error)
threads = [threading.Thread(target=handle) for _ in range(4)]
[t.start() for t in threads], [t.join() for t in threads]
with torch.profiler.profile() as profile: lstm(torch.randn(20, 4, 32)), conv(torch.randn(2, 8, 9))
assert not errors and not any("hmlgsn" in event.name for event in profile.events()), errors[:1]
"""


def test_blocks_on_several_threads():
    subprocess.run([sys.executable, "-c", BLOCKS_ON_THREADS], check=True, timeout=120)


@pytest.mark.parametrize("name", ["conv2d", "gru"])
def test_a_call_left_to_torch_releases_the_gil(name):
    """With no switching on a timer, this thread runs during the call only if that lets go."""
    inside, seen, done = [], [], threading.Event()
    gru, words = nn.GRU(64, 64, dtype=torch.bfloat16), torch.ones(300, 8, 64, dtype=torch.bfloat16)
    run = {
        "conv2d": partial(torch.conv2d, torch.ones(8, 64, 64, 64), torch.ones(64, 64, 3, 3)),
        "gru": partial(
            torch.gru, words, words[:1], gru._flat_weights, True, 1, 0, False, False, False
        ),
    }[name]

    def work():
        for _ in range(20):
            inside.append(True), run(), inside.pop()
            if seen:
                break
        done.set()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        with hf.enable():
            (worker := threading.Thread(target=work)).start()
            while not done.wait(0.001):
                seen.extend(inside)
            worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen
