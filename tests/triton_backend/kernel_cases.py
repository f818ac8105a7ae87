"""Cases aimed at the Triton kernels' own seams. Run beside the shared suite, on the same target."""

import math

import pytest
import torch

from hmlgsn_fast import multi_width_conv_max
from hmlgsn_fast.ops import dispatch
from hmlgsn_fast.ops.backends import self_check

from ..gpu.cases import Case, assert_exact
from .tiles import TILES, kernels, use_tile


def check(target, case, dtype=torch.float32):
    assert_exact(case.to(target.device, dtype).run("triton"), case.expected())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["half", "tf32"])
def test_every_tile_gives_the_same_bits(target, monkeypatch, dtype):
    own = "tf32" if dtype is torch.float32 else "half"
    # The interpreter can run any tile in any type, so one of its runs covers them all.
    tiles = [tile for tile in TILES if tile[0] == own or (target.device == "cpu" and own == "tf32")]
    case = Case.draw(3 if target.device == "cpu" else 600, 42, 68, groups=2, widths=(3, 5))
    case = case.but(x=case.x / 7, grad_out=case.grad_out / 3).to(target.device, dtype)
    results = []
    for row, i in tiles:
        use_tile(monkeypatch, row, i)
        try:
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
                results.append(case.run("triton", "tanh"))
        except pytest.importorskip("triton").OutOfResources:
            assert i > 0, "the default tile must fit every GPU"
        assert_exact(results[-1], results[0])


def test_the_self_check_passes(target, monkeypatch):
    if target.device == "cpu":  # Its size is for the CUDA kernels, and the interpreter is slow.
        monkeypatch.setattr(self_check, "_LENGTHS", (20, 0, 2, 13, 1))
    device = torch.device(target.device)
    assert self_check.mismatch(dispatch.kernels("triton", device), device) is None


@pytest.mark.parametrize("widths", [(15, 1, 3), (3, 17, 1), (33,), (1,)], ids=str)
def test_passes(target, widths):
    check(target, Case.draw(batch=2, words=19, dim=3, groups=2, widths=widths))


@pytest.mark.parametrize("dim", [127, 128])
def test_the_biases_feature_at_the_edge_of_a_tile(target, dim):
    check(target, Case.draw(batch=1, words=5, dim=dim, groups=17, widths=(3,)), torch.float16)


def test_parts_of_several_steps_and_a_short_last_one(target, monkeypatch):
    monkeypatch.setattr(kernels.grad_weights, "PROGRAMS", 2)
    check(target, Case.draw(batch=5, words=70, dim=3, groups=2, widths=(3,)))


def test_elementwise_kernels_in_programs_of_a_gpus_size(target, monkeypatch):
    for module in (kernels.taps, kernels.route, kernels.grad_weights):
        monkeypatch.setattr(module, "ELEMENTWISE", 512)
    check(target, Case.draw(batch=3, words=45, dim=9, groups=17, widths=(3,)))


def test_tiles_of_nothing_but_padding(target):
    case = Case.draw(batch=2, words=300, dim=3, groups=2, widths=(3,))
    check(target, case.but(lengths=case.lengths.clamp(max=2)))


@pytest.mark.parametrize("strides", [(2**30 + 8, 8, 1), (8, 2**30 + 8, 1)], ids=["batch", "word"])
def test_offsets_over_2_to_the_31(target, strides):
    """Only the pages that are touched take memory."""
    case = Case.draw(batch=3, words=3, dim=4, groups=4, widths=(3,))
    small = case.to(target.device, torch.float16)
    storage = small.x.new_empty(2**31 + 64)
    x = storage.as_strided(small.x.shape, strides).copy_(small.x)
    grad_out = storage[4:].as_strided(small.x.shape, strides).copy_(small.grad_out)
    assert_exact(small.but(x=x, grad_out=grad_out).run("triton"), case.expected())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_tanh_is_good_to_a_few_units_in_the_last_place(target, dtype):
    sizes = torch.cat([torch.logspace(-30, 30, 41), torch.linspace(0.2, 2, 77)])
    values = torch.cat([sizes, -sizes, torch.tensor([0, math.inf, -math.inf, math.nan])])
    x = values.to(target.device, dtype).view(1, -1, 1)
    out = multi_width_conv_max(x, [x.new_ones(1, 1, 1)], backend="triton")
    torch.testing.assert_close(
        out.double(), x.double().tanh(), rtol=4 * torch.finfo(dtype).eps, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("poisoned", ["x", "weight"])
def test_a_nan_at_an_edge_reaches_no_gradient_that_the_reference_keeps_finite(target, poisoned):
    case = Case.draw(batch=1, words=4, dim=2, groups=2, widths=(5,))
    (case.x if poisoned == "x" else case.weights[0])[0, 0, 0] = math.nan
    actual = case.to(target.device, torch.float32).run("triton")
    for got, want in zip(actual, case.expected(), strict=True):
        assert torch.equal(got.cpu().double()[want.isfinite()], want[want.isfinite()])
