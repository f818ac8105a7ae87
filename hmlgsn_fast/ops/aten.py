"""Adapters from the signatures of torch's functions. None means that torch's code should run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.cells import CELLS, Cell
from hmlgsn_fast.ops.conv1d.call import Settings
from hmlgsn_fast.ops.conv1d.run import convolve
from hmlgsn_fast.ops.rnn import stand_in
from hmlgsn_fast.ops.rnn.call import Stack, stand_ins
from hmlgsn_fast.ops.rnn.packed import PackedStack
from hmlgsn_fast.ops.weights import tensors_per_direction


def _on_packed_sequence(
    cell: Cell,
    data: Tensor,
    batch_sizes: Tensor | None,
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
) -> tuple[Tensor, ...] | None:
    if len(params) != num_layers * (2 if bidirectional else 1) * tensors_per_direction(has_biases):
        return None  # it has projections
    stacks = stand_ins(cell.name, num_layers, bidirectional, has_biases)
    initial = (hx,) if cell.states == 1 else hx
    dropout = dropout if train and num_layers > 1 else 0
    weights = _kind_of(params, stacks)
    results = stand_in.run_layers(stacks, weights, data, batch_sizes, initial, batch_first, dropout)
    return results and tuple(results)  # type: ignore[return-value]


def _on_padded(cell: Cell, input: Tensor, hx: Any, params: Sequence[Tensor], *settings: Any) -> Any:
    return _on_packed_sequence(cell, input, None, hx, params, *settings)


def _on_either(cell: Cell, *arguments: Any) -> Any:
    """Python has one function for both operators. Only a padded one's fourth argument is a flag."""
    return (_on_padded if isinstance(arguments[3], int) else _on_packed_sequence)(cell, *arguments)


def _step(
    cell: Cell,
    input: Tensor,
    hx: Any,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Any:
    params = [w_ih, w_hh] if b_ih is None and b_hh is None else [w_ih, w_hh, b_ih, b_hh]
    stacks = stand_ins(cell.name, 1, False, len(params) > 2)
    initial = (hx,) if cell.states == 1 else hx
    states = stand_in.run_cell(stacks, _kind_of(params, stacks), input, initial)
    return states and (states[0] if cell.states == 1 else tuple(states))


def _kind_of(params: Sequence[Any], stacks: dict[str, Stack]) -> Any:
    """The packed weights, if `params` are all those of a frozen layer of these `stacks`."""
    packed = getattr(params[0], "packed", None) if params else None
    if type(packed) is not PackedStack or len(params) != packed.count:
        return params
    places = ((getattr(each, "packed", None), getattr(each, "index", None)) for each in params)
    is_whole = all(place == (packed, index) for index, place in enumerate(places))
    return packed if is_whole and packed.stacks == stacks else params


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    return convolve(input, weight, bias, None)


def _convolution(
    dimensions: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    settings = Settings(stride, padding, dilation, groups)
    return convolve(input, weight, bias, settings) if _has_axes(weight, dimensions) else None


def _conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor | None:
    return convolve(
        input, weight, bias, Settings(stride, padding, dilation, groups, output_padding)
    )


def _has_axes(weight: Any, axes: int) -> bool:
    layer = getattr(getattr(weight, "packed", None), "layer", None)
    return layer is not None and len(layer.shape) == 2 + axes


# By the name of torch's operator: those that `enable` serves from Python.
OPERATORS: dict[str, Callable[..., Any]] = {}
# By torch's function: those that a frozen weight serves.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    torch.nn.functional.linear: _linear,
    torch.conv1d: partial(_convolution, 1),
    torch.conv2d: partial(_convolution, 2),
    torch.conv_transpose1d: _conv_transpose1d,
}
for _cell in CELLS.values():
    if (_name := _cell.operator) is not None:
        OPERATORS[f"{_name}.input"] = partial(_on_padded, _cell)
        OPERATORS[f"{_name}.data"] = partial(_on_packed_sequence, _cell)
        OPERATORS[f"{_name}_cell.default"] = partial(_step, _cell)
        FUNCTIONS[getattr(torch, _name)] = partial(_on_either, _cell)
        FUNCTIONS[getattr(torch, f"{_name}_cell")] = partial(_step, _cell)
