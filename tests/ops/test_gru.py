"""The fused Bi-GRU equals `nn.GRU` on packed input."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import hmlgsn_fast as hf

from .harness import LAYOUTS, assert_accurate, assert_same_bits, fill_padding

pytestmark = pytest.mark.usefixtures("cpu_target")


def make(lengths, features=6, hidden=5, dtype=torch.float32, spare=1):
    torch.manual_seed(0)
    gru = nn.GRU(features, hidden, batch_first=True, bidirectional=True).to(dtype)
    lengths = torch.tensor(lengths)
    shape = (len(lengths), int(lengths.max()) + spare)
    x = fill_padding(torch.randn(*shape, features), lengths)
    grad_states = fill_padding(torch.randn(*shape, 2 * hidden), lengths)
    return gru, lengths, [t.to(dtype) for t in (x, grad_states, torch.randn(2, len(x), hidden))]


def torch_gru(gru, x, lengths):
    """`nn.GRU` itself on the sentences that have words, and zeros for the others."""
    some = lengths > 0
    packed, last = gru(pack_padded_sequence(x[some], lengths[some], True, enforce_sorted=False))
    states = x.new_zeros(*x.shape[:2], 2 * gru.hidden_size)
    final = x.new_zeros(2, len(x), gru.hidden_size)
    states[some], final[:, some] = (
        pad_packed_sequence(packed, True, total_length=x.shape[1])[0],
        last,
    )
    return states, final


def fused_gru(gru, x, lengths):
    return hf.BiGRU.from_gru(gru, backend="cpu")(x, lengths)


def results(run, gru, lengths, tensors):
    x = tensors[0].detach().requires_grad_()
    outputs = run(gru, x, lengths)
    return [*outputs, *torch.autograd.grad(outputs, [x, *gru.parameters()], tensors[1:])]


def assert_matches_torch(gru, lengths, tensors, layout=lambda tensor: tensor):
    exact = results(torch_gru, copy.deepcopy(gru).double(), lengths, [t.double() for t in tensors])
    rounded = results(torch_gru, gru, lengths, tensors)
    for parameter in list(gru.parameters())[:5]:  # the directions need not share a layout
        parameter.data = layout(parameter.data)
    actual = results(fused_gru, gru, lengths, [layout(tensor) for tensor in tensors])
    for values in zip(actual, exact, rounded, strict=True):
        assert_accurate(*values)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_the_papers_shape(dtype):
    assert_matches_torch(*make([(5 * i) % 19 for i in range(30)], 316, 50, dtype))


def test_long_sentences():
    assert_matches_torch(*make([400, 3, 250]))


def test_random_shapes():
    @settings(max_examples=30)
    @given(
        lengths=st.lists(st.integers(0, 20), min_size=1, max_size=40).filter(any),
        features=st.integers(1, 40),
        hidden=st.integers(1, 70),
        dtype=st.sampled_from([torch.float32, torch.float64]),
        spare=st.integers(0, 2),
    )
    def check(**shape):
        assert_matches_torch(*make(**shape))

    check()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("lengths", [[5, 0, 1, 7], [30, 2, 21]], ids=["few words", "more"])
def test_any_strides_and_offsets(layout, lengths):
    assert_matches_torch(*make(lengths, 20, 9), layout)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("shape", "lengths"), [((0, 4), []), ((2, 0), None), ((2, 3), [0, 0])])
def test_no_words_give_zeros(backend, shape, lengths):
    layer, x = hf.BiGRU(6, 5, backend), torch.full((*shape, 6), torch.nan, requires_grad=True)
    states, final = layer(x, lengths)
    assert (states.shape, final.shape) == ((*shape, 10), (2, shape[0], 5))
    (states.sum() + final.sum()).backward()
    assert not any(t.any() for t in (states, final, x.grad, layer.weight_ih_l0.grad))


def as_function():
    gru, lengths, (x, *_) = make([3, 0, 2], 2, 2, torch.float64, spare=0)
    layer = hf.BiGRU.from_gru(gru, backend="cpu")
    names = [name for name, _ in layer.named_parameters()]

    def function(x, *weights):
        return torch.func.functional_call(
            layer, dict(zip(names, weights, strict=True)), (x, lengths)
        )

    return function, (x.nan_to_num().requires_grad_(), *layer.parameters())


def test_gradcheck():
    assert gradcheck(*as_function())


def test_gradgradcheck():
    assert gradgradcheck(*as_function(), fast_mode=True)


SHORT = [(3 * i) % 13 + 1 for i in range(20)]


@pytest.mark.parametrize(
    ("lengths", "features", "hidden"),
    [
        # Alone, weights are transposed in registers, and the last vectors of gates overlap.
        *((SHORT, 20, hidden) for hidden in (5, 6, 11, 16, 18, 27)),
        (SHORT, 1031, 7),  # in several parts of the depth
        # Together they are too long for the two directions to share a product; alone they are not.
        ([700, 300, 190], 5, 6),
    ],
)
def test_a_sentence_does_not_depend_on_its_batch(lengths, features, hidden):
    gru, lengths, (x, *_) = make(lengths, features, hidden)
    states, final = fused_gru(gru, x, lengths)
    for i, length in enumerate(lengths):
        alone = fused_gru(gru, x[i : i + 1, :length], None)
        assert_same_bits(alone, [states[i : i + 1, :length], final[:, i : i + 1]])


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("where", ["x", "weight_hh_l0", "weight_ih_l0_reverse"])
def test_non_finite_values_reach_what_they_reach_in_torch(where, value):
    gru, lengths, (x, *_) = make([6, 1, 4])
    (x[0] if where == "x" else getattr(gru, where).data)[2, 1] = value
    torch.testing.assert_close(
        fused_gru(gru, x, lengths), torch_gru(gru, x, lengths), equal_nan=True
    )


def test_a_weight_changed_in_place_is_seen():
    gru, lengths, (x, *_) = make([6, 1, 4])
    layer = hf.BiGRU.from_gru(gru, backend="cpu")
    layer(x, lengths)
    gru.weight_hh_l0.data.neg_()
    torch.testing.assert_close(layer(x, lengths), torch_gru(gru, x, lengths))


@pytest.mark.parametrize(("cell", "keep"), [("gru", "states"), ("lstm", "mean"), ("gru", "last")])
def test_opcheck(cell, keep):
    _, lengths, (x, *_) = make([3, 0, 2])
    inputs = [part.nan_to_num().requires_grad_() for part in x.split([4, 2], dim=2)]
    weights = list(getattr(nn, cell.upper())(6, 5, bidirectional=True).parameters())
    arguments = (inputs, weights, lengths, cell, keep, int(keep != "last"), True, "auto")
    report = torch.library.opcheck(torch.ops.hmlgsn.rnn_layer, arguments)
    assert set(report.values()) == {"SUCCESS"}


def test_the_first_releases_operators_still_run():
    gru, lengths, (x, *grads) = make([3, 0, 2])
    weights, expected = list(gru.parameters()), results(fused_gru, gru, lengths, [x, *grads])
    *outputs, _ = torch.ops.hmlgsn.gru([x], weights, lengths, "states", 12)
    assert_same_bits(outputs, expected[:2])
    assert_same_bits(torch.autograd.grad(outputs, weights, grads), expected[3:])


@pytest.mark.parametrize("keep", ["states", "mean", "last"])
def test_the_second_releases_operators_still_run(keep):
    x, lstm = torch.randn(3, 4, 6, requires_grad=True), nn.LSTM(6, 5, batch_first=True)
    weights, (states, finals) = list(lstm.parameters()), lstm(x)
    wanted = {"states": states, "mean": states.mean(1), "last": x.new_empty(0)}[keep]
    *outputs, saved = torch.ops.hmlgsn.rnn([x], weights, None, "lstm", keep, True)
    torch.testing.assert_close(outputs, expected := [wanted, torch.cat(finals, dim=2)])
    assert saved.shape == (12, 1, 6, 5)
    grads = [torch.randn_like(out) for out in outputs]
    totals = [
        sum((o * g).sum() for o, g in zip(each, grads, strict=True)) for each in (outputs, expected)
    ]
    torch.testing.assert_close(*(torch.autograd.grad(total, [x, *weights]) for total in totals))
