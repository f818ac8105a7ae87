"""The operators in torch's own: for where there is no kernel, and for what must see inside one.

The convolution's backward pass is differentiable, so every backend takes its second derivatives
from here.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hmlgsn_fast import reference
from hmlgsn_fast.ops.conv.call import Backward, Call
from hmlgsn_fast.ops.lengths import pad, unpad


def conv_forward(call: Call) -> tuple[Tensor, Any]:
    x, lengths, weights, biases = call.x, call.lengths, call.filters.weights, call.filters.biases
    activation, pool, padding = call.filters.options
    if pool == "widths":
        return reference.conv_max_with_winner(x, weights, biases, lengths, activation)
    convs = [
        partial(reference.conv1d, weight=w, bias=biases[i] if biases else None, padding=padding)
        for i, w in enumerate(weights)
    ]
    widths = [weight.shape[2] for weight in weights]
    return reference.conv_bank(x, convs, widths, lengths, activation, pool, padding)


def conv_backward(backward: Backward) -> tuple[Tensor | None, list[Tensor], list[Tensor]]:
    call, grad_out, out, winner, need_x, need_weights = backward
    x, lengths, weights = call.x, call.lengths, call.filters.weights
    activation, pool, padding = call.filters.options
    ends = lengths if x.dim() == 2 else None
    if ends is not None:
        grad_out, x, out, winner = (pad(t, ends) for t in (grad_out, x, out, winner))
    x = reference.without_padding(x, lengths)
    grad_max = grad_out if pool == "words" else reference.without_padding(grad_out, lengths)
    if activation == "tanh":
        grad_max = grad_max * (1 - out * out)
    elif activation == "relu":
        grad_max = torch.where(out <= 0, 0, grad_max)
    if pool == "words":
        won = winner[:, None] == torch.arange(x.shape[1], device=x.device)[:, None]
        grad_max = reference.without_padding(torch.where(won, grad_max[:, None], 0), lengths)

    words, column = x.shape[0] * x.shape[1], 0
    shares, grad_weights, grad_biases = [], [], []
    for i, weight in enumerate(weights):
        filters, features, width = weight.shape
        if pool == "widths":
            grad_conv = torch.where(winner == i, grad_max, 0)
        else:
            windows = reference.window_counts(x, lengths, width if padding == "valid" else 1)
            grad_conv = reference.without_padding(grad_max.narrow(2, column, filters), windows)
            column += filters
        # The gradients of the windows that hold a word, last first, line up with their taps.
        left = 0 if padding == "valid" else (width - 1) // 2
        padded = functional.pad(grad_conv, (0, 0, width - 1 - left, left))
        taps = [padded.narrow(1, tap, x.shape[1]) for tap in reversed(range(width))]
        by_word = torch.stack(taps, dim=3).reshape(words, filters * width)
        if need_x:
            matrix = weight.transpose(1, 2).reshape(filters * width, features)
            shares.append((by_word @ matrix).reshape(x.shape))
        if need_weights:
            by_tap = (by_word.t() @ x.reshape(words, features)).reshape(filters, width, features)
            grad_weights.append(by_tap.transpose(1, 2).contiguous())
            grad_biases.append(grad_conv.sum((0, 1)))
    if not need_x:
        return None, grad_weights, grad_biases
    grad_x = reference.without_padding(sum(shares[1:], shares[0]), lengths)
    return grad_x if ends is None else unpad(grad_x, ends), grad_weights, grad_biases


def joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts), dim=-1) if len(parts) > 1 else parts[0]


def kept_of(states: Tensor, final: Tensor, lengths: Tensor | None, keep: str) -> Tensor:
    """All of a recurrent layer's "states", their "mean" over each sentence, or the "last"."""
    if keep == "last":
        return reference.last_states(final)
    return reference.mean_of_words(states, lengths) if keep == "mean" else states


def recur(
    parts: Sequence[Tensor],
    lengths: Tensor | None,
    weights: Sequence[Tensor],
    cell: str,
    keep: str,
    run: Any = reference.stepwise_rnn,
) -> tuple[Tensor, Tensor]:
    """One layer over padded `parts`, side by side: what is kept, and the final hidden states."""
    states, final = run(joined(parts), lengths, weights, cell)
    return kept_of(states, final, lengths, keep), final
