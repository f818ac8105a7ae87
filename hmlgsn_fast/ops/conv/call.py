"""A convolution's call, which each backend's `conv_forward` takes. csrc/cpu/conv/entry.h reads it.

The GPU backends have only the max over widths, on plain weights.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

PADDINGS: tuple[str, ...] = ("valid", "same")


class Options(NamedTuple):
    activation: str
    # What the max is over: "widths", "words", or "nothing", which leaves the widths side by side.
    pool: str = "widths"
    padding: str = "same"


class Filters(NamedTuple):
    """A layer's part of a call."""

    weights: Any  # [filters, features, width] for each width; `PackedFilters`; or `TapsByWord`
    biases: Sequence[Tensor]  # one for each width, or none
    options: Options
    backend: str = "auto"


class Call(NamedTuple):
    """It gives the output, and the index of the width or the window that gave each value."""

    filters: Filters
    x: Any  # words; only the CPU kernels take unpadded ones, and weights by word need none
    lengths: Any
    need_winner: bool = False


class Backward(NamedTuple):
    """It gives the gradients of x, of the weights and of the biases, where they are needed."""

    call: Call
    grad_out: Tensor
    out: Tensor
    winner: Any
    need_x: bool
    need_weights: bool
