"""Convolutions of several widths, side by side, with or without a max over words."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from hmlgsn_fast import reference
from hmlgsn_fast.ops import modes
from hmlgsn_fast.ops.checks import check_alike

PADDINGS: tuple[str, ...] = ("valid", "same")

# From [sentences, features, positions] to [sentences, filters, windows], as `nn.Conv1d`.
Convolution = Callable[[Tensor], Tensor]


def conv_bank(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    *,
    padding: str,
    activation: str,
    pool: str | None,
    backend: str,
) -> Tensor:
    """`reference.conv_bank` for checked arguments. There is a bias for each width, or none."""
    if modes.autocast_dtype(x) is None:
        check_alike(x, [*weights, *biases])
    if backend == "reference":
        return reference.conv_bank(
            x, weights, biases, lengths, padding=padding, activation=activation, pool=pool
        )
    convs = [
        partial(_conv1d, weight=weight, bias=biases[i] if biases else None, padding=padding)
        for i, weight in enumerate(weights)
    ]
    widths = [weight.shape[2] for weight in weights]
    return call_convs(x, convs, widths, lengths, padding=padding, activation=activation, pool=pool)


def call_convs(
    x: Tensor,
    convs: Sequence[Convolution],
    widths: Sequence[int],
    lengths: Tensor | None,
    *,
    padding: str,
    activation: str,
    pool: str | None,
) -> Tensor:
    """The same in plain torch, from convolutions that apply `padding` themselves."""
    positions = x.shape[1]
    if not torch.jit.is_tracing() and positions == 0:  # conv1d refuses this
        x, lengths = functional.pad(x, (0, 0, 0, 1)), torch.zeros(x.shape[0], dtype=torch.int64)
    # A recorded graph must suit every T, so it always makes room for the widest window.
    eager = modes.is_eager()
    if lengths is None and not eager:
        lengths = torch.full((x.shape[0],), positions, device=x.device)
    if lengths is not None:
        lengths = lengths.to(x.device).clamp(0, positions)
    words = reference.without_padding(x, lengths).transpose(1, 2)
    per_width = []
    for conv, width in zip(convs, widths, strict=True):
        span = width if padding == "valid" else 1
        room = max(span - words.shape[2], 0) if eager else span - 1
        sums = conv(functional.pad(words, (0, room)) if room else words)
        if lengths is not None:
            windows = (lengths - span + 1).clamp(min=1)[:, None, None]
            real = torch.arange(sums.shape[2], device=x.device) < windows
            sums = torch.where(real, sums, 0 if pool is None else -torch.inf)
        if pool is None:
            per_width.append(functional.pad(sums, (0, positions - sums.shape[2])))
        else:
            per_width.append(sums.max(dim=2, keepdim=True).values)
    # Every activation is monotonic and keeps zero, so it can come last.
    sums = torch.cat(per_width, dim=1)
    if lengths is not None:
        sums = torch.where(lengths[:, None, None] > 0, sums, 0)
    sums = sums.transpose(1, 2).contiguous() if pool is None else sums.squeeze(2)
    return reference.ACTIVATIONS[activation](sums)


def _conv1d(words: Tensor, weight: Tensor, bias: Tensor | None, padding: str) -> Tensor:
    if padding == "same":
        width = weight.shape[2]
        words = functional.pad(words, ((width - 1) // 2, width // 2))
    return functional.conv1d(words, weight, bias)
