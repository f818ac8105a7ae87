"""The encoder on a batch that repeats words, with one product for each distinct word.

A word's tap products and gate inputs depend on that word alone. So they go in a table, which the
kernels read by row, and backward sums the table's gradient by word before its two products.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import route
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.backends import torch as torch_backend
from hmlgsn_fast.ops.conv import Options
from hmlgsn_fast.ops.lengths import pad, unpad
from hmlgsn_fast.ops.library import torch_gradients
from hmlgsn_fast.ops.rnn import Stack


def saves_work(words: int, distinct: int) -> bool:
    """The table's products are direct, and gathering the weights for them takes some time."""
    return words - distinct >= max(64, words // 4)


class EncodeByWord(torch.autograd.Function):
    """What `stack` keeps, for the unpadded words `vectors[rows]` and their local features.

    `parameters` are `widths` filters, as many biases, then the recurrent layer's.
    """

    @staticmethod
    def forward(
        ctx: Any,
        taken: str,
        stack: Stack,
        activation: str,
        widths: int,
        rows: Tensor,
        lengths: Tensor,
        vectors: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        filters, biases, weights = _parts(parameters, widths)
        features = vectors.shape[1]
        taps = [weight.permute(2, 0, 1).flatten(0, 1) for weight in filters]
        matrix = torch.cat([*taps, *(weight[:, :features] for weight in weights[::4])])
        table, first_gate = vectors @ matrix.T, sum(map(len, taps))
        gates = table[:, first_gate:].add_(torch.cat(weights[2::4]))
        local, winner = cpu.conv_by_word_forward(
            (table, rows),
            lengths,
            [weight.shape[2] for weight in filters],
            activation,
            torch.stack(biases) if biases else vectors.new_empty(0, 0),
        )
        tensors = (lengths, None, [local], _local(weights, features), (), ())
        room = 0 if taken == route.FUNCTION else None
        kept, *saved = cpu.rnn_forward(stack, *tensors, room, (gates, rows))
        ctx.stack, ctx.activation, ctx.widths = stack, activation, widths
        ctx.first_gate = first_gate
        ctx.save_for_backward(*saved, matrix, local, winner, rows, lengths, vectors, *parameters)
        return kept

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, matrix, local, winner, rows, lengths, vectors, *parameters = ctx.saved_tensors
        if route.choose_backward([grad]) != route.KERNEL:

            def plain(vectors: Tensor, *parameters: Tensor) -> tuple[Tensor]:
                filters, biases, weights = _parts(parameters, ctx.widths)
                parts, options = [pad(vectors[rows], lengths)], Options(ctx.activation)
                if filters:
                    parts += torch_backend.conv_forward(
                        parts[0], filters, biases, lengths, options
                    )[:1]
                kept, _ = torch_backend.recur(parts, lengths, weights, *ctx.stack[:2])
                return (unpad(kept, lengths) if ctx.stack.keep == "states" else kept,)

            return *[None] * 6, *torch_gradients(plain, [vectors, *parameters], [grad])

        filters, _, weights = _parts(parameters, ctx.widths)
        features, widths = vectors.shape[1], [weight.shape[2] for weight in filters]
        need_vectors, need_weights = ctx.needs_input_grad[6], any(ctx.needs_input_grad[7:])
        table = vectors.new_zeros(len(vectors), len(matrix))
        tensors = (lengths, None, [local], _local(weights, features), (), saved, [grad])
        grad_local, *grad_weights = cpu.rnn_backward(
            ctx.stack, *tensors, [True], need_weights, False, (table[:, ctx.first_gate :], rows)
        )
        cpu.conv_by_word_backward(
            (table, rows), lengths, widths, ctx.activation, local, winner, grad_local
        )
        grad_vectors = table @ matrix if need_vectors else None
        if not need_weights:
            return *[None] * 6, grad_vectors, *[None] * len(parameters)

        grad_matrix = table.T @ vectors
        groups, grad_filters, grad_biases, first = local.shape[1], [], [], 0
        for width in widths:
            by_tap = grad_matrix[first : first + width * groups].view(width, groups, features)
            grad_filters.append(by_tap.permute(1, 2, 0))
            # Every window has its middle word.
            grad_biases.append(table.narrow(1, first + width // 2 * groups, groups).sum(0))
            first += width * groups
        for i, part in enumerate(grad_matrix[first:].chunk(len(weights) // 4)):
            grad_weights[4 * i] = torch.cat([part, grad_weights[4 * i]], dim=1)
        return *[None] * 6, grad_vectors, *grad_filters, *grad_biases, *grad_weights


def _parts(parameters: Sequence[Tensor], widths: int) -> tuple[list[Tensor], ...]:
    given = list(parameters)
    return given[:widths], given[widths : 2 * widths], given[2 * widths :]


def _local(weights: Sequence[Tensor], features: int) -> list[Tensor]:
    """The recurrent layer's weights, without the columns that the table stands for."""
    return [weight[:, features:] if i % 4 == 0 else weight for i, weight in enumerate(weights)]
