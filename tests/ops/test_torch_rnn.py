"""`hf.GRU` and `hf.LSTM` equal torch's, in every way that those can be called."""

import copy
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.utils.rnn import PackedSequence, pack_sequence

import hmlgsn_fast as hf

from .harness import assert_accurate, assert_same_bits

pytestmark = pytest.mark.usefixtures("cpu_target")
kinds = pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])


def make(kind, lengths, features, hidden, form="packed", state=True, **options):
    """Torch's layer, its input, and its initial states."""
    torch.manual_seed(0)
    layer = kind(features, hidden, batch_first=form == "batch first", **options)
    x = torch.randn(max(lengths), len(lengths), features)
    batch = () if form == "unbatched" else (len(lengths),)
    if form == "packed":
        x = pack_sequence([x[:n, i] for i, n in enumerate(lengths)], enforce_sorted=False)
    elif form != "time first":
        x = x[:, 0] if form == "unbatched" else x.transpose(0, 1).contiguous()
    shape = (layer.num_layers * (1 + layer.bidirectional), *batch, hidden)
    return layer, x, [torch.randn(shape) for _ in range(state * (1 + (kind is nn.LSTM)))]


def flat_call(layer, like, data, *states):
    """From tensors to tensors."""
    x = like._replace(data=data) if isinstance(like, PackedSequence) else data
    out, final = layer(x, (states if layer.mode == "LSTM" else states[0]) if states else None)
    if isinstance(like, PackedSequence):
        assert out[1:] == like[1:]
    return out.data if type(out) is PackedSequence else out, *(
        final if layer.mode == "LSTM" else [final]
    )


def leaves_of(x, states, dtype):
    return [t.detach().to(dtype).requires_grad_() for t in (x.data, *states)]


def results(layer, x, states, dtype=torch.float32):
    layer, leaves = copy.deepcopy(layer).to(dtype), leaves_of(x, states, dtype)
    torch.manual_seed(1)  # for dropout
    outputs = flat_call(layer, x, *leaves)
    loss = sum((3 * out).sin().sum() for out in outputs)
    return [*outputs, *torch.autograd.grad(loss, [*leaves, *layer.parameters()])]


def fused_results(layer, *arguments):
    with mock.patch.object(type(layer), "forward", None):  # torch's own must not run
        return results(hf.accelerate(copy.deepcopy(layer)), *arguments)


def assert_matches_torch(layer, x, states, dtype=torch.float32):
    exact, rounded = results(layer, x, states, torch.float64), results(layer, x, states, dtype)
    actual = fused_results(layer, x, states, dtype)
    for values in zip(actual, exact, rounded, strict=True):
        assert_accurate(*values)
    assert actual[0].is_contiguous() == rounded[0].is_contiguous()


@kinds
def test_random_calls(kind):
    @settings(max_examples=30)
    @given(
        lengths=st.lists(st.integers(1, 12), min_size=1, max_size=30),
        features=st.integers(1, 40),
        hidden=st.integers(1, 70),
        form=st.sampled_from(["packed", "time first", "batch first", "unbatched"]),
        state=st.booleans(),
        num_layers=st.integers(1, 3),
        bias=st.booleans(),
        bidirectional=st.booleans(),
        dtype=st.sampled_from([torch.float32, torch.float64]),
    )
    def check(dtype, **options):
        assert_matches_torch(*make(kind, **options), dtype)

    check()


SHAPES = {
    "long": ([300, 2, 170], 9, 20),
    "many": ([(7 * i) % 13 + 1 for i in range(90)], 40, 33),
    "one step of a large state": ([1], 530, 150),
    "a few words, with the weights in place": ([9, 1, 4, 9, 2, 3, 1], 133, 301),
    "large": ([3, 2] * 35, 20, 300),
}


@kinds
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sentences", range(1, 8))
def test_dot_products_of_each_tile_size(kind, dtype, sentences):
    arguments = make(kind, [2] * sentences, 57 + sentences, 58 + sentences, bidirectional=True)
    assert_matches_torch(*arguments, dtype)


@kinds
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_on_threads(kind, shape, threads):
    arguments = make(kind, *shape, bidirectional=True)
    first = fused_results(*arguments)
    assert_same_bits(fused_results(*arguments), first)
    torch.set_num_threads(1)
    assert_same_bits(fused_results(*arguments)[:3], first[:3])
    torch.testing.assert_close(fused_results(*arguments), first, rtol=1e-4, atol=1e-4)
    assert_matches_torch(*arguments)


@kinds
@pytest.mark.parametrize("form", ["packed", "batch first"])
def test_dropout_draws_torchs_masks(kind, form):
    arguments = *make(kind, [4, 2, 5], 6, 7, form, num_layers=3, dropout=0.4), torch.float64
    torch.testing.assert_close(fused_results(*arguments), results(*arguments))


@kinds
@pytest.mark.parametrize("form", ["packed", "batch first"])
def test_gradcheck_and_gradgradcheck(kind, form):
    layer, x, states = make(kind, [2, 3], 2, 2, form, bidirectional=True)
    layer, leaves = hf.accelerate(layer.double()), leaves_of(x, states, torch.float64)

    def function(*tensors):
        return flat_call(layer, x, *tensors[: len(leaves)])

    tensors = [*leaves, *layer.parameters()]
    assert gradcheck(function, tensors, check_batched_grad=True)
    assert gradgradcheck(function, tensors, fast_mode=True)


@pytest.mark.parametrize("batch_sizes", [[2, 3], [3, 1], [5, 0], [6, -1]])
def test_a_hand_made_sequence_that_does_not_add_up_is_refused(batch_sizes):
    with pytest.raises(ValueError, match="batch_sizes"):
        hf.GRU(3, 2)(PackedSequence(torch.ones(5, 3), torch.tensor(batch_sizes)))
