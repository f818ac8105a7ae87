"""The native entry points refuse tensors that do not fit, and never read or write outside one.

It is AddressSanitizer that sees the second, when tests/cpu_builds runs this file.
"""

from collections import Counter
from contextlib import suppress
from functools import cache
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import hmlgsn_fast as hf
from hmlgsn_fast.ops.backends import cpu

pytestmark = pytest.mark.usefixtures("cpu_target")
kinds = pytest.mark.parametrize("kind", [hf.GRU, hf.LSTM])

ENTRY_POINTS = {"conv_forward", "conv_backward", "conv1d_forward", "rnn_forward", "rnn_backward"}


def freed(tensor, offset=0):
    copy = tensor.new_empty(offset + tensor.numel())[offset:].view(tensor.shape)
    copy.untyped_storage().resize_(0)
    return copy


def resized(tensor, dim, change):
    shape = list(tensor.shape)
    shape[dim % len(shape)] = max(shape[dim % len(shape)] + change, 0)
    return tensor.new_ones(shape)


DAMAGE = [
    *(lambda t, d=d, c=c: resized(t, d, c) for d in range(3) for c in (-99, -1, 1, 70)),
    *(lambda t, dtype=dtype: t.to(dtype) for dtype in (torch.int32, torch.float64, torch.half)),
    lambda t: t * 1000,
    lambda t: t - 2,
    lambda t: t.flip(0),
    lambda t: t[None],
    lambda t: t.flatten(),
    lambda t: t.sum(),
    lambda t: t[None, None, None, None],
    lambda t: t.to("meta"),
    lambda t: t.to_sparse(),
    lambda t: t.new_ones(()).expand(t.shape),
    lambda t: freed(t, 5),
    lambda t: None,
    lambda t: "text",
]


@cache
def sound_calls():
    """Those that real layers make, forward and backward."""
    torch.manual_seed(0)
    x, lengths = torch.randn(3, 5, 33, requires_grad=True), torch.tensor([5, 0, 2])
    packed, state = pack_sequence([x[0], x[1, :2]]), torch.ones(4, 2, 3, requires_grad=True)
    lstm = hf.LSTM(33, 3, 2, dropout=0.5, bidirectional=True)
    ids, table = torch.randint(3, (20, 5)), x[0]
    runs = [
        lambda: hf.HMLGSN(33, 2, hidden_size=3, dropout=0).encode(x, lengths),
        lambda: hf.HMLGSN(33, 2, hidden_size=3, cell="paper-gru", pooling="mean").encode(
            x, lengths
        ),
        lambda: hf.HMLGSN(33, 2, hidden_size=3, dropout=0).encode_ids(ids, None, table),
        lambda: hf.ConvBank(33, 2)(x, lengths),
        lambda: hf.ConvBank(33, 2, pool=None)(x),
        lambda: lstm(packed, (state, state))[0].data,
        lambda: hf.GRU(33, 3, 2, bias=False)(x),
    ]
    frozen = [
        (hf.freeze(nn.Linear(33, 70), "int16"), x),
        (hf.freeze(nn.Conv1d(5, 4, 3, 2, 1)), x),
        (
            hf.freeze(
                nn.Sequential(nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4), nn.PReLU(4), nn.MaxPool1d(3))
            ),
            x,
        ),
        (hf.freeze(nn.ConvTranspose1d(5, 10, 4, 2, groups=5)), x),
        (hf.freeze(nn.Conv2d(1, 4, (2, 33))), x[:, None]),
        (hf.freeze(hf.GroupCNN(33, 2)), x),
        (hf.freeze(hf.BiGRU(33, 2)), x),
    ]
    with mock.patch.object(cpu, "_chosen", mock.Mock(wraps=cpu.native())) as spy:
        for run in runs:
            outputs = [t for t in tree_leaves(run()) if t is not None and t.requires_grad]
            sum(out.sum() for out in outputs).backward(retain_graph=True)
        for layer, words in frozen:
            layer(words.detach())
    return [(name, arguments) for name, arguments, _ in spy.method_calls]


def runs(name, arguments):
    """A call that stands in for torch's gives None in place of an error."""
    with suppress(ValueError, TypeError, RuntimeError), torch.no_grad():
        return getattr(cpu, name)(*arguments) is not None
    return False


def test_damaged_calls_are_refused_or_harmless():
    calls, outcomes = sound_calls(), Counter()
    assert {name for name, _ in calls} == ENTRY_POINTS

    @settings(max_examples=1500)
    @given(st.randoms(use_true_random=False))
    def check(random):
        name, arguments = random.choice(calls)
        leaves, structure = tree_flatten(arguments)
        places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        for place in random.sample(places, min(random.randint(1, 2), len(places))):
            leaves[place] = random.choice(DAMAGE)(leaves[place].detach())
        outcomes["ran" if runs(name, tree_unflatten(leaves, structure)) else "refused"] += 1

    check()
    assert outcomes["refused"] > 3 * outcomes["ran"] > 0


def test_a_further_dimension_on_any_tensor_is_refused():
    for name, arguments in sound_calls():
        leaves, structure = tree_flatten(arguments)
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, torch.Tensor) and leaf.numel():
                damaged = [*leaves[:place], leaf.detach()[None], *leaves[place + 1 :]]
                is_linear_input = name == "conv1d_forward" and not (place or arguments[0].settings)
                assert runs(name, tree_unflatten(damaged, structure)) == is_linear_input


@kinds
@pytest.mark.parametrize("has_state", [True, False])
def test_weights_wider_than_the_hidden_size_are_refused(kind, has_state):
    layer, state = kind(8, 4), torch.zeros(1, 64, 4, requires_grad=True)
    for name, values in kind(8, 256).named_parameters():
        setattr(layer, name, values)
    states = [(state, state) if kind is hf.LSTM else state] * has_state
    with pytest.raises(RuntimeError, match=r"weight_ih_l0 has shape \(\d+, 8\), but must be"):
        layer(torch.randn(5, 64, 8), *states)


@pytest.mark.parametrize("kind", [hf.GRU, hf.LSTM, hf.BiGRU, hf.GroupCNN, hf.ConvBank])
@pytest.mark.parametrize("offset", [0, 1 << 20])
@pytest.mark.parametrize("grad", [True, False])
def test_freed_storage_is_refused(kind, offset, grad):
    layer, x = kind(8, 4), torch.ones(2, 5, 8)
    with torch.set_grad_enabled(grad):
        with pytest.raises(RuntimeError, match="storage is not allocated"):
            layer(freed(x, offset))
        weight = next(layer.parameters())
        weight.data = freed(weight.data, offset)
        with pytest.raises(RuntimeError, match="storage is not allocated"):
            layer(x)


@kinds
def test_int32_batch_sizes_get_torchs_error(kind):
    packed = PackedSequence(torch.ones(5, 3), torch.tensor([3, 2], dtype=torch.int32))
    for each in (kind, getattr(nn, kind.__name__)):
        with pytest.raises(RuntimeError, match=r"Long|int64"):
            each(3, 2)(packed)
