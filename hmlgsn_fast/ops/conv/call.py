"""A convolution's call, which each backend's `conv_forward` takes. csrc/cpu/conv/entry.h reads it.

The GPU backends have only the max over widths, on plain weights.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hmlgsn_fast.ops.autocast import Autocast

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
    autocast: Autocast | None = None  # only for the CPU kernels


class Backward(NamedTuple):
    """It gives the gradients of x, of the weights and of the biases, where they are needed."""

    call: Call
    grad_out: Tensor
    out: Tensor
    winner: Any
    need_x: bool
    need_weights: bool


def in_type(dtype: torch.dtype, filters: Filters, x: Tensor) -> tuple[Filters, Tensor]:
    """As autocast would cast them, for what cannot mix types."""

    def cast(tensor: Any) -> Any:
        is_cast = isinstance(tensor, Tensor) and tensor.dtype is not torch.float64
        return tensor.to(dtype) if is_cast else tensor

    weights, biases = [cast(each) for each in filters.weights], [cast(b) for b in filters.biases]
    return Filters(weights, biases, filters.options, filters.backend), cast(x)
