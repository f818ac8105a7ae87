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
@pytest.mark.parametrize("lengths", [[1], [4], [1, 1, 1]])
def test_one_step_or_one_sentence_batch_first(kind, lengths):
    options = {"num_layers": 2, "bidirectional": True, "dropout": 0.3}
    assert_matches_torch(*make(kind, lengths, 5, 7, "batch first", **options))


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


@kinds
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("form", ["packed", "batch first"])
def test_a_stack_with_dropout_has_second_derivatives(kind, form, bias):
    def penalty_gradients(layer):
        leaves = leaves_of(x, states, torch.float64)
        torch.manual_seed(1)
        loss = sum(out.sin().sum() for out in flat_call(layer, x, *leaves))
        slopes = torch.autograd.grad(loss, leaves, create_graph=True)
        return torch.autograd.grad(sum(s.square().sum() for s in slopes), layer.parameters())

    options = {"num_layers": 3, "dropout": 0.4, "bias": bias, "bidirectional": True}
    layer, x, states = make(kind, [2, 3], 2, 3, form, **options)
    expected = penalty_gradients(layer.double())
    torch.testing.assert_close(penalty_gradients(hf.accelerate(layer)), expected)


@kinds
@pytest.mark.parametrize("fill", [9.96921e36, -3.4e38])
def test_a_fill_value_gets_no_gradient_through_the_gates_that_it_closes(kind, fill):
    layer, x, states = make(kind, [5] * 3, 8, 12, "time first", state=False)
    x[2, 1, 3] = fill
    expected = results(layer, x, states, torch.float64)
    actual = [result.double() for result in fused_results(layer, x, states)]
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@kinds
@pytest.mark.parametrize("form", ["batch first", "transposed", "frozen"])
def test_the_input_may_be_changed_in_place_wherever_torchs_may(kind, form):
    def gradient(layer):
        x = 2 * (leaf.transpose(0, 1) if form == "transposed" else leaf)
        x += layer(x)[0]
        return torch.autograd.grad(x.sin().sum(), leaf)

    leaf = torch.randn(3, 5, 8, dtype=torch.float64, requires_grad=True)
    layer = kind(8, 8, batch_first=form == "batch first").double().requires_grad_(form != "frozen")
    expected = gradient(layer)
    torch.testing.assert_close(gradient(hf.accelerate(layer)), expected)


@kinds
@pytest.mark.parametrize("how", ["in _flat_weights", "object.__setattr__", "in _parameters"])
def test_the_weights_are_those_that_torchs_layer_would_use(kind, how):
    layer, x, _ = make(kind, [5] * 3, 8, 12, "time first")
    before, layers = layer(x)[0], [layer, hf.accelerate(copy.deepcopy(layer))]
    for each in layers:
        zeros = torch.zeros_like(each.weight_hh_l0)
        if how == "in _flat_weights":
            each._flat_weights[1] = zeros
        elif how == "in _parameters":
            each._parameters["weight_hh_l0"] = zeros
        else:
            object.__setattr__(each, "weight_hh_l0", zeros)
    expected = layer(x)[0]
    assert not torch.allclose(expected, before)
    with mock.patch.object(kind, "forward", None):
        torch.testing.assert_close(layers[1](x)[0], expected)
