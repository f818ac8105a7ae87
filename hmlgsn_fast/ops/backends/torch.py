"""The convolution's backend in torch's own operators.

"auto" falls back to it, and since its backward pass is differentiable, every backend takes its
second derivatives from here.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast.ops.lengths import pack, pad


def conv_max_forward(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    activation: str,
) -> tuple[Tensor, Tensor]:
    out, winner = reference.conv_max_with_winner(x, weights, biases, lengths, activation)
    return out.contiguous(), winner.contiguous()


def conv_max_backward(
    grad_out: Tensor,
    x: Tensor,
    weights: Sequence[Tensor],
    out: Tensor,
    winner: Tensor,
    lengths: Tensor | None,
    activation: str,
    need_x: bool,
    need_weights: bool,
) -> tuple[Tensor | None, list[Tensor], list[Tensor]]:
    packed_lengths = lengths if x.dim() == 2 else None
    if packed_lengths is not None:
        grad_out, x, out, winner = (pad(t, packed_lengths) for t in (grad_out, x, out, winner))
    x, grad_max = (reference.without_padding(t, lengths) for t in (x, grad_out))
    if activation == "tanh":
        grad_max = grad_max * (1 - out * out)
    elif activation == "relu":
        grad_max = torch.where(out <= 0, 0, grad_max)

    words = x.shape[0] * x.shape[1]
    shares, grad_weights, grad_biases = [], [], []
    for i, weight in enumerate(weights):
        grad_conv = torch.where(winner == i, grad_max, 0)
        groups, features, width = weight.shape
        # The window of gradients round a word, mirrored, lines up with the taps that read it.
        windows = _mirrored_windows(grad_conv, width).reshape(words, groups * width)
        if need_x:
            taps = weight.transpose(1, 2).reshape(groups * width, features)
            shares.append((windows @ taps).reshape(x.shape))
        if need_weights:
            by_tap = (windows.t() @ x.reshape(words, features)).reshape(groups, width, features)
            grad_weights.append(by_tap.transpose(1, 2).contiguous())
            grad_biases.append(grad_conv.sum((0, 1)))
    if not need_x:
        return None, grad_weights, grad_biases
    grad_x = reference.without_padding(sum(shares[1:], shares[0]), lengths)
    return (
        grad_x if packed_lengths is None else pack(grad_x, packed_lengths),
        grad_weights,
        grad_biases,
    )


def _mirrored_windows(values: Tensor, width: int) -> Tensor:
    """[B, T, S] to [B, T, S, width], with zeros past both ends."""
    zeros = values.new_zeros(values.shape[0], width // 2, values.shape[2])
    padded = torch.cat([zeros, values, zeros], dim=1)
    return torch.stack(
        [padded.narrow(1, tap, values.shape[1]) for tap in reversed(range(width))], dim=3
    )
