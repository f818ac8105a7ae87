"""Frozen layers as format 3 pickled them. Each becomes today's layer as it is opened.

Such a layer had no parameters, only its packed weights. Its whole numbers are kept as they were.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from hmlgsn_fast.nn.conv_bank import ConvBank
from hmlgsn_fast.nn.freezing import guards, kinds
from hmlgsn_fast.nn.group_cnn import GroupCNN
from hmlgsn_fast.nn.recurrent import BiGRU, Recurrent
from hmlgsn_fast.ops.conv import packed as conv
from hmlgsn_fast.ops.conv.call import Options
from hmlgsn_fast.ops.packed import Matrix
from hmlgsn_fast.ops.rnn import packed as rnn
from hmlgsn_fast.ops.weights import directions_of


class PackedFilters(NamedTuple):
    weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    options: tuple[str, str, str]


class PackedStack(NamedTuple):
    stack: tuple[Any, ...]  # the cell, what is kept, the final states, the directions, and more
    weights: Sequence[Tensor]  # four for each direction, with zeros for absent biases
    scales: Sequence[Tensor | None]  # laid out as the weights, or none


class _Stored:
    becomes: type

    def __setstate__(self, state: dict[str, Any]) -> None:
        layer: Any = self
        layer.__class__ = self.becomes
        packed = state.pop("_packed")
        del state["_gone"], state["_precision"]
        vars(layer).update(state)
        (_hold_filters if isinstance(packed, PackedFilters) else _hold_stack)(layer, packed)
        guards.protect(layer, {layer})


def _hold_filters(layer: Any, stored: PackedFilters) -> None:
    options = Options(*stored.options)
    layer.convs = nn.ModuleList(
        nn.Conv1d(
            features,
            filters,
            width,
            padding=options.padding,
            bias=bool(stored.biases),
            device="meta",
        )
        for filters, features, width in (weight.shape for weight in stored.weights)
    ).eval()
    kinds.hold_filters(layer, conv.PackedFilters(stored.weights, stored.biases, options._asdict()))


def _hold_stack(layer: Any, stored: PackedStack) -> None:
    cell, _, _, directions, *_ = stored.stack
    scales = stored.scales or [None] * len(stored.weights)
    entries, shapes = [], []
    for own, own_scales in zip(directions_of(stored.weights), directions_of(scales), strict=True):
        entry = {
            "weight_ih": Matrix(own.weight_ih, own_scales.weight_ih)._asdict(),
            "weight_hh": Matrix(own.weight_hh, own_scales.weight_hh)._asdict(),
        }
        if layer.bias:
            entry |= {"bias_ih": own.bias_ih, "bias_hh": own.bias_hh}
        entries.append(entry)
        shapes += [getattr(own, name).shape for name in entry]
    kinds.hold_stack(layer, rnn.PackedStack(cell, directions, entries), shapes)


def _stored_as(kind: type) -> type:
    return type(f"Frozen{kind.__name__}", (_Stored, kind), {"becomes": kind})


FrozenGroupCNN, FrozenConvBank = _stored_as(GroupCNN), _stored_as(ConvBank)
FrozenRecurrent, FrozenBiGRU = _stored_as(Recurrent), _stored_as(BiGRU)
FrozenGRU, FrozenLSTM = _stored_as(nn.GRU), _stored_as(nn.LSTM)
FrozenGRUCell, FrozenLSTMCell = _stored_as(nn.GRUCell), _stored_as(nn.LSTMCell)
