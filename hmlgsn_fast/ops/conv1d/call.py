"""The call of a frozen linear layer or convolution. csrc/cpu/conv1d/entry.h reads it."""

from typing import Any, NamedTuple

from torch import Tensor

MOST_POOL = 16  # kMostPool in csrc/cpu/api.h


class Settings(NamedTuple):
    """As torch's functions take them: a number, or one for each axis."""

    stride: Any = 1
    padding: Any = 0  # or "same" or "valid"
    dilation: Any = 1
    groups: int = 1
    output_padding: Any = None  # only a transposed convolution has one


class Layer(NamedTuple):
    """What weights are packed for."""

    shape: tuple[int, ...]  # the weight's, in torch
    settings: Settings | None = None  # None for a linear layer
    # Of a 2-D convolution: the kernel spans the input's "height" or "width", or is 1 in "both".
    fold: str = "none"


class Norm(NamedTuple):
    """A batch norm in eval mode."""

    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float


class Ending(NamedTuple):
    """What is done to the sums, in this order."""

    norm: Norm | None
    rectifier: str  # "none", "relu", "leaky" or "elu"
    slope: Tensor | float | None  # below zero: for all the filters, or for each
    pool: int  # the max over so many positions at a time

    def tensors(self) -> list[Tensor]:
        return [each for each in (*(self.norm or ()), self.slope) if isinstance(each, Tensor)]


class Call(NamedTuple):
    """It gives torch's result, or None if the kernels do not cover it."""

    x: Tensor
    weights: Any  # `PackedConv1d`
    bias: Tensor | None
    settings: Settings | None
    ending: Ending | None = None
