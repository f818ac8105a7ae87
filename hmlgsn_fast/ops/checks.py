"""Argument checks, made once at the public edge."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hmlgsn_fast._support.checks import check_widths
from hmlgsn_fast.ops import modes

FLOAT_TYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def check_words(x: Tensor, features: int | None = None, *, packed: bool = False) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, not {type(x).__name__}")
    if x.dim() != (2 if packed else 3):
        layout = "[words, features]" if packed else "[sentences, positions, features]"
        raise ValueError(f"x has shape {tuple(x.shape)}, but must be {layout}")
    if x.dtype not in FLOAT_TYPES:
        raise TypeError(f"x is {x.dtype}, but must be float16, bfloat16, float32 or float64")
    if features is not None and x.shape[-1] != features:
        raise ValueError(f"x has shape {tuple(x.shape)}, but its last dimension must be {features}")


def check_filters(x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
    features, widths = x.shape[-1], []
    for i, weight in enumerate(weights):
        if not isinstance(weight, Tensor):
            raise TypeError(f"weights[{i}] must be a tensor, not {type(weight).__name__}")
        shape = weight.shape
        if len(shape) != 3 or shape[0] != weights[0].shape[0] or shape[1] != features:
            raise ValueError(
                f"weights[{i}] has shape {tuple(shape)}, but must be [groups, {features}, width], "
                f"with the same groups for every width, to match x {tuple(x.shape)}"
            )
        widths.append(shape[2])
    check_widths(widths)
    if biases and len(biases) != len(weights):
        raise ValueError(
            f"there are {len(biases)} biases for {len(weights)} weights; give one each"
        )
    groups = weights[0].shape[:1]
    for i, bias in enumerate(biases):
        if not isinstance(bias, Tensor):
            raise TypeError(f"biases[{i}] must be a tensor, not {type(bias).__name__}")
        if bias.shape != groups:
            raise ValueError(
                f"biases[{i}] has shape {tuple(bias.shape)}, but must be {tuple(groups)}"
            )


def checked_parameters(x: Tensor, parameters: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A convolution's input and parameters, in the autocast type if there is one."""
    if (dtype := modes.autocast_dtype(x)) is not None:
        x, *parameters = (t if t.dtype is torch.float64 else t.to(dtype) for t in (x, *parameters))
    check_alike(x, parameters)
    return x, parameters


def check_alike(x: Tensor, parameters: Sequence[Tensor]) -> None:
    dtype, device = x.dtype, x.device
    for parameter in parameters:
        if parameter.dtype != dtype:
            raise TypeError(
                f"x is {dtype}, but a parameter is {parameter.dtype}; convert one with .to(dtype)"
            )
        if parameter.device != device:
            raise ValueError(
                f"x is on {device}, but a parameter is on {parameter.device}; "
                "move one with .to(device)"
            )
