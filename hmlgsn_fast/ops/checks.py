"""Argument checks for calls that do not go straight to the CPU kernels, which have their own."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hmlgsn_fast._support.checks import check_widths

FLOAT_TYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def check_words(x: Tensor, features: int | None = None, *, unpadded: bool = False) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, not {type(x).__name__}")
    if x.dim() != (2 if unpadded else 3):
        layout = "[words, features]" if unpadded else "[sentences, positions, features]"
        raise ValueError(f"x has shape {tuple(x.shape)}, but must be {layout}")
    if x.dtype not in FLOAT_TYPES:
        raise TypeError(f"x is {x.dtype}, but must be float16, bfloat16, float32 or float64")
    if features is not None and x.shape[-1] != features:
        raise ValueError(f"x has shape {tuple(x.shape)}, but its last dimension must be {features}")


def check_filters(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], *, compete: bool = True
) -> None:
    """Widths that `compete` in a max are odd, and have as many filters each."""
    features = x.shape[-1]
    for name, tensors in {"weights": weights, "biases": biases}.items():
        for i, tensor in enumerate(tensors):
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{name}[{i}] must be a tensor, not {type(tensor).__name__}")
    for i, weight in enumerate(weights):
        shape = weight.shape
        fits = len(shape) == 3 and shape[1] == features
        if not fits or (shape[0] != weights[0].shape[0] if compete else 0 in shape):
            rule = ", with the same groups for every width," if compete else ""
            raise ValueError(
                f"weights[{i}] has shape {tuple(shape)}, but must be "
                f"[{'groups' if compete else 'filters'}, {features}, width]{rule} "
                f"to match x {tuple(x.shape)}"
            )
    if compete:
        check_widths([weight.shape[2] for weight in weights])
    if biases and len(biases) != len(weights):
        raise ValueError(
            f"there are {len(biases)} biases for {len(weights)} weights; give one each"
        )
    for i, bias in enumerate(biases):
        if bias.shape != (wanted := weights[i].shape[:1]):
            raise ValueError(
                f"biases[{i}] has shape {tuple(bias.shape)}, but must be {tuple(wanted)}"
            )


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
