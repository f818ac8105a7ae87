"""Operators that programs exported with earlier releases name. Each calls today's.

A program holds only its forward pass, so none of these has a backward operator of its own.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from hmlgsn_fast.cells import CELLS, GRU
from hmlgsn_fast.ops.library import define_alias
from hmlgsn_fast.ops.weights import directions_of

_ops = torch.ops.hmlgsn


def _conv_max(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    activation: str,
    backend: str,
) -> tuple[Tensor, Tensor]:
    return _ops.conv(x, weights, biases, lengths, activation, "widths", "same", backend)


def _rnn(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    cell: str,
    keep: str,
    save: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """It kept nothing for "last", and joined all the final states."""
    directions, finals = directions_of(weights), CELLS[cell].states
    kept, *states, saved = _ops.rnn_layer(
        inputs, weights, lengths, cell, keep.replace("last", "mean"), finals, save, "cpu"
    )
    hidden = directions[0].weight_hh.shape[1]
    saved = saved.unflatten(1, (len(directions), CELLS[cell].saved, hidden))
    return kept.new_empty(0) if keep == "last" else kept, torch.cat(states, dim=2), saved


def _gru(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    keep: str,
    saved_words: int,
) -> tuple[Tensor, Tensor, Tensor]:
    return _rnn(inputs, weights, lengths, GRU.name, keep, save=bool(saved_words > 0))


def _cudnn_gru(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor], form: str
) -> tuple[Tensor, Tensor]:
    """It served both of torch's cells, and did not name which."""
    rows, hidden = directions_of(weights)[0].weight_hh.shape
    cell = next(cell.name for cell in CELLS.values() if cell.gates * hidden == rows)
    states, final, _ = _ops.rnn_layer(
        [x], weights, lengths, cell, keep="states", finals=1, save=False, backend="reference"
    )
    return states, final


define_alias(
    "conv_max(Tensor x, Tensor[] weights, Tensor[] biases, Tensor? lengths, str activation, "
    "str backend) -> (Tensor, Tensor)",
    _conv_max,
)
define_alias(
    "rnn(Tensor[] inputs, Tensor[] weights, Tensor? lengths, str cell, str keep, bool save) "
    "-> (Tensor, Tensor, Tensor)",
    _rnn,
)
define_alias(
    "gru(Tensor[] inputs, Tensor[] weights, Tensor? lengths, str keep, SymInt saved_words) "
    "-> (Tensor, Tensor, Tensor)",
    _gru,
)
define_alias(
    "cudnn_gru(Tensor x, Tensor? lengths, Tensor[] weights, str form) -> (Tensor, Tensor)",
    _cudnn_gru,
)
