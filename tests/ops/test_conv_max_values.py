"""Outputs and gradients equal the reference's, on every backend."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from .harness import DTYPES, LAYOUTS, assert_accurate, assert_matches_reference, make_case


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_papers_shape(target, dtype):
    assert_matches_reference(make_case((10, 3, 0, 17, 1, 20), 300, 16, dtype=dtype), target)


@pytest.mark.parametrize("activation", ["tanh", "relu", "identity"])
@pytest.mark.parametrize("bias", [True, False])
def test_activations_with_and_without_bias(target, activation, bias):
    assert_matches_reference(make_case(activation=activation, bias=bias), target)


SHAPES = {
    "no sentences": {"lengths": (), "positions": 4},
    "no positions": {"lengths": (0, 0)},
    "no features": {"features": 0, "widths": (3,)},
    "no groups": {"groups": 0},
    "only padding": {"lengths": (0, 0, 0), "positions": 5},
    "no lengths": {"lengths": (9, 9), "padded": False},
    "one of everything": {"lengths": (1,), "features": 1, "groups": 1, "widths": (1,)},
    "shorter than a width": {"lengths": (2, 1, 3), "widths": (9, 21)},
    "eight widths in any order": {"lengths": (12, 4), "widths": (7, 1, 15, 3, 3, 11, 5, 9)},
    "many groups": {"groups": 37, "features": 19},
    "a sentence over several tiles": {"lengths": (3, 301, 2)},
    "many sentences in a tile": {"lengths": (1, 2, 0, 3) * 20},
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_edge_shapes(target, shape):
    assert_matches_reference(make_case(**shape), target)


def test_random_shapes(target):
    @settings(max_examples=8 if target.slow else 60)
    @given(
        lengths=st.lists(st.integers(0, 40), min_size=1, max_size=4 if target.slow else 20),
        spare=st.integers(0, 3),
        features=st.integers(1, 70),
        groups=st.integers(1, 35),
        widths=st.lists(st.sampled_from([1, 3, 5, 7, 9, 13]), min_size=1, max_size=4),
        activation=st.sampled_from(["tanh", "relu", "identity"]),
        dtype=st.sampled_from(DTYPES),
    )
    def check(lengths, spare, **shape):
        assert_matches_reference(
            make_case(lengths, positions=max(lengths) + spare, **shape), target
        )

    check()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("lengths", [(5, 0, 1, 7), (30, 2, 21)], ids=["few words", "more"])
def test_any_strides_and_offsets(target, layout, dtype, lengths):
    assert_matches_reference(make_case(lengths, 20, 5, dtype=dtype), target, layout)


def test_zero_strides(target):
    case = make_case((4, 4, 4), padded=False).to(target.device)
    ones = case.x.new_ones(()).expand_as(case.grad_out)
    weights = [weight[:1].expand_as(weight) for weight in case.weights]
    case = replace(case, x=case.x[:1].expand_as(case.x), weights=weights, grad_out=ones)
    dense = case.map(lambda tensor: tensor.cpu().contiguous())
    expected = dense.to(torch.float64).results("reference"), dense.results("reference")
    for values in zip(case.results(target.backend), *expected, strict=True):
        assert_accurate(*values)


@pytest.mark.parametrize(
    "wanted", [[0], [2], [5], [1, 2, 3]], ids=["x", "weight", "bias", "weights"]
)
def test_only_some_gradients(target, wanted):
    case = make_case().to(target.device)
    expected = case.results(target.backend)[1:]
    leaves = [case.leaves[i].requires_grad_() for i in wanted]
    grads = torch.autograd.grad(case.forward(target.backend), leaves, case.grad_out)
    torch.testing.assert_close(list(grads), [expected[i] for i in wanted])


def test_tanh_is_accurate_from_tiny_to_saturated(target):
    values = torch.logspace(-20, 2, 150)
    x = torch.cat([values, -values]).view(1, -1, 1)
    case = replace(make_case(bias=False), x=x, weights=[torch.ones(1, 1, 1)], lengths=None)
    out = case.to(target.device).forward(target.backend).cpu()
    eps = torch.finfo(torch.float32).eps
    torch.testing.assert_close(out.double(), x.double().tanh(), rtol=4 * eps, atol=0)
