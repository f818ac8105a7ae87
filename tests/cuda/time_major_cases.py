"""The kernels around cuDNN against plain torch. Run with `--targets=cuda`, or emulated."""

import pytest
import torch

from hmlgsn_fast.ops.backends import cudnn, time_major
from hmlgsn_fast.ops.backends import torch as torch_backend

from ..gpu.test_cudnn_gru import LAYERS, cell_of, problem

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
# More positions than three multiprocessors have warps. Two lengths are to be clamped.
LENGTHS = [16, 0, 1, 8, -3, 2**40, 2, 4, 16, 1]
SHAPE = (len(LENGTHS), 16)


def whole_numbers(target, dtype, *shape):
    return torch.randint(-9, 10, shape).to(target.device, dtype)


def padding_of(lengths):
    return torch.arange(SHAPE[1], device=lengths.device) >= lengths[:, None]


def assert_same_both_ways(run, leaves):
    """Results, and gradients for strided incoming ones. Each value is rounded once, in either."""

    def results(fused):
        torch.manual_seed(1)
        outputs = run(fused)
        used = [output for output in outputs if output.requires_grad and output.numel()]
        grads = [torch.randint(-9, 10, (*out.shape, 2)).to(out)[..., 0] for out in used]
        return [*outputs, *torch.autograd.grad(used, leaves, grads)]

    torch.testing.assert_close(results(True), results(False), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("columns", "offset", "directions"),
    [((300, 16), 0, 2), ((8, 8), 0, 2), ((8, 8), 1, 1), ((6, 8), 2, 2), ((101,), 0, 2)],
    ids=str,
)
def test_arrange(target, dtype, columns, offset, directions):
    torch.manual_seed(0)
    lengths = torch.tensor(LENGTHS, device=target.device)
    parts = [whole_numbers(target, dtype, *SHAPE, n + 8)[:, :, offset:][:, :, :n] for n in columns]
    for part in parts:
        part[padding_of(lengths)] = torch.nan
        part.requires_grad_()
    assert_same_both_ways(
        lambda fused: time_major.arrange(parts, lengths, directions, 5, fused), parts
    )


def test_arrange_with_no_lengths_transposed_words_and_one_gradient(target):
    x = whole_numbers(target, torch.float16, 3, 8, 4).transpose(1, 2)
    local = whole_numbers(target, torch.float16, 3, 4, 8).requires_grad_()
    assert_same_both_ways(lambda fused: time_major.arrange([x, local], None, 2, 5, fused), [local])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("keep", ["states", "mean", "last"])
@pytest.mark.parametrize(("directions", "ragged"), [(2, True), (1, True), (2, False)])
def test_pool(target, dtype, keep, directions, ragged):
    """Lengths are powers of two, so a mean is exact."""
    torch.manual_seed(0)
    lengths = torch.tensor(LENGTHS, device=target.device) if ragged else None
    states = [whole_numbers(target, dtype, *SHAPE, 19).transpose(0, 1) for _ in range(directions)]
    for each in states:
        if ragged:
            each[padding_of(lengths).T] = torch.nan
        each.requires_grad_()
    assert_same_both_ways(lambda fused: time_major.pool(states, lengths, keep, fused), states)


@pytest.mark.parametrize(
    ("layer", "keep", "output"), [("bigru", "last", 1), ("bilstm", "mean", 0), ("gru", "states", 0)]
)
def test_a_layer_and_two_derivatives_of_one_output(target, layer, keep, output):
    x, lengths, weights = problem(target.device, layer=LAYERS[layer])

    def results(run, *backend):
        total = (
            run(x.split([3, 1], dim=2), lengths, weights, cell_of(weights), keep, *backend)[output]
            .sin()
            .sum()
        )
        first = torch.autograd.grad(total, [x, *weights], retain_graph=True)
        (slope,) = torch.autograd.grad(total, x, create_graph=True)
        return [total, *first, *torch.autograd.grad(slope.square().sum(), [x, *weights])]

    torch.testing.assert_close(results(cudnn.recur, "cuda"), results(torch_backend.recur))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_self_check_passes(target, dtype):
    assert cudnn.mismatch(torch.device(target.device), dtype, fused=True) is None
