"""The kinds of weights that an operator's call may hold.

Plain weights are a sequence of tensors, as torch keeps them. Packed ones were laid out for the
kernels once, by `freeze`. By word, a table has each distinct word's products with them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor


class Direction(NamedTuple):
    """The tensors of one direction of a recurrent layer, in torch's order."""

    weight_ih: Any
    weight_hh: Any
    bias_ih: Any = None
    bias_hh: Any = None


PER_DIRECTION = len(Direction._fields)


def tensors_per_direction(has_biases: bool) -> int:
    return PER_DIRECTION if has_biases else Direction._fields.index("bias_ih")


def directions_of(weights: Sequence[Any], has_biases: bool = True) -> list[Direction]:
    """Those of every layer, from torch's flat list."""
    each = tensors_per_direction(has_biases)
    return [Direction(*weights[first : first + each]) for first in range(0, len(weights), each)]


def flattened(directions: Sequence[Direction]) -> list[Tensor]:
    return [tensor for direction in directions for tensor in direction if tensor is not None]


def with_biases(weights: Sequence[Tensor]) -> list[Tensor]:
    """Of zeros, for layers that have none."""
    directions = directions_of(weights, has_biases=False)
    zeros = directions[0].weight_ih.new_zeros(len(directions[0].weight_ih))
    return flattened([each._replace(bias_ih=zeros, bias_hh=zeros) for each in directions])


class WordTable(NamedTuple):
    values: Tensor  # [distinct words, columns]; in a backward pass, gradients to add to
    rows: Tensor  # each unpadded word's


class TapsByWord(NamedTuple):
    """A convolution's. The table's columns are [width, tap, group]."""

    table: WordTable
    widths: Sequence[int]
    kind: str = "by word"


class GatesByWord(NamedTuple):
    """A recurrent layer's. The table's columns are [direction, gate], and include bias_ih."""

    table: WordTable
    rest: Sequence[Tensor]  # plain weights, without the features that the table stands for
    kind: str = "by word"
