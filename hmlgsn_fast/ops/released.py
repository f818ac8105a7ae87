"""Operators that programs exported with earlier releases name. Each calls today's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.cells import CELLS, GRU
from hmlgsn_fast.ops.library import define_alias

_ops = torch.ops.hmlgsn


def _rnn(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Any,
    cell: str,
    keep: str,
    save: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """It kept nothing for "last", and joined all the final states."""
    options = (cell, keep.replace("last", "mean"), CELLS[cell].states, save, "cpu")
    kept, *finals, saved = _ops.rnn_layer(inputs, weights, lengths, *options)
    saved = saved.unflatten(1, (len(weights) // 4, CELLS[cell].saved, weights[1].shape[1]))
    return kept.new_empty(0) if keep == "last" else kept, torch.cat(finals, dim=2), saved


def _rnn_backward(grad_kept: Tensor | None, grad_final: Tensor | None, *rest: Any) -> list[Tensor]:
    inputs, weights, saved, lengths, cell, keep, *needs = rest
    finals = () if grad_final is None else grad_final.chunk(CELLS[cell].states, dim=2)
    grads = [None if keep == "last" else grad_kept, *finals]
    tensors = (grads, inputs, weights, saved.flatten(1), lengths)
    return _ops.rnn_layer_backward(*tensors, cell, keep.replace("last", "mean"), *needs, "cpu")


def _cell_of(weights: Sequence[Tensor]) -> str:
    """`cudnn_gru` served both of torch's cells, and did not name which."""
    rows, hidden = weights[1].shape
    return next(cell.name for cell in CELLS.values() if cell.gates * hidden == rows)


def _cudnn_gru(x: Tensor, lengths: Any, weights: Sequence[Tensor], _: str) -> tuple[Tensor, Tensor]:
    options = (_cell_of(weights), "states", 1, False, "reference")
    states, final, _ = _ops.rnn_layer([x], weights, lengths, *options)
    return states, final


def _cudnn_gru_backward(grads: Any, lengths: Any, inputs: Sequence[Tensor], _: str) -> list[Tensor]:
    x, *weights = inputs
    options = (_cell_of(weights), "states", [True], True, "reference")
    return _ops.rnn_layer_backward(grads, [x], weights, x.new_empty(0), lengths, *options)


_ALIASES: dict[str, Callable[..., Any]] = {
    "conv_max(Tensor x, Tensor[] weights, Tensor[] biases, Tensor? lengths, str activation, "
    "str backend) -> (Tensor, Tensor)": (
        lambda *given: _ops.conv(*given[:5], "widths", "same", given[5])
    ),
    "conv_max_backward(Tensor grad_out, Tensor x, Tensor[] weights, Tensor out, Tensor winner, "
    "Tensor? lengths, str activation, bool need_x, bool need_weights, str backend) "
    "-> (Tensor, Tensor[], Tensor[])": (
        lambda *given: _ops.conv_backward(*given[:7], "widths", "same", *given[7:])
    ),
    "rnn(Tensor[] inputs, Tensor[] weights, Tensor? lengths, str cell, str keep, bool save) "
    "-> (Tensor, Tensor, Tensor)": _rnn,
    "rnn_backward(Tensor? grad_kept, Tensor? grad_final, Tensor[] inputs, Tensor[] weights, "
    "Tensor saved, Tensor? lengths, str cell, str keep, bool[] need_inputs, bool need_weights) "
    "-> Tensor[]": _rnn_backward,
    "gru(Tensor[] inputs, Tensor[] weights, Tensor? lengths, str keep, SymInt saved_words) "
    "-> (Tensor, Tensor, Tensor)": (
        lambda *given: _ops.rnn(*given[:3], GRU.name, given[3], bool(given[4] > 0))
    ),
    "gru_backward(Tensor? grad_kept, Tensor? grad_final, Tensor[] inputs, Tensor[] weights, "
    "Tensor saved, Tensor? lengths, str keep, bool[] need_inputs, bool need_weights) -> Tensor[]": (
        lambda *given: _ops.rnn_backward(*given[:6], GRU.name, *given[6:])
    ),
    "cudnn_gru(Tensor x, Tensor? lengths, Tensor[] weights, str form) -> (Tensor, Tensor)": (
        _cudnn_gru
    ),
    "cudnn_gru_backward(Tensor[] grads, Tensor? lengths, Tensor[] inputs, str form) -> Tensor[]": (
        _cudnn_gru_backward
    ),
}
for _schema, _function in _ALIASES.items():
    define_alias(_schema, _function)
