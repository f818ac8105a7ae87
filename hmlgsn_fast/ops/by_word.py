"""The encoder on a batch that repeats words, with one product for each distinct word.

A word's tap products and gate inputs depend on that word alone. So they go in a table, which the
kernels read by row, and backward sums the table's gradient by word before its two products.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import modes
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.backends.cpu import Layer, WordTable
from hmlgsn_fast.ops.conv_max import conv_max
from hmlgsn_fast.ops.lengths import pack, pad
from hmlgsn_fast.ops.library import torch_gradients
from hmlgsn_fast.ops.rnn import fused_rnn


def saves_work(words: int, distinct: int) -> bool:
    """The table's products are direct, and gathering the weights for them takes some time."""
    return words - distinct >= max(64, words // 4)


class EncodeByWord(torch.autograd.Function):
    """What `fused_rnn` gives for the packed words `vectors[rows]` and their local features.

    `parameters` are `widths` filters, as many biases, then the recurrent layer's.
    """

    @staticmethod
    def forward(
        ctx: Any,
        layer: Layer,
        activation: str,
        widths: int,
        rows: Tensor,
        lengths: Tensor,
        vectors: Tensor,
        *parameters: Tensor,
    ) -> tuple[Tensor, Tensor]:
        filters, biases, weights = _parts(parameters, widths)
        features = vectors.shape[1]
        taps = [weight.permute(2, 0, 1).flatten(0, 1) for weight in filters]
        matrix = torch.cat([*taps, *(weight[:, :features] for weight in weights[::4])])
        table, first_gate = cpu.table_forward(vectors, matrix), sum(map(len, taps))
        gates = table[:, first_gate:].add_(torch.cat(weights[2::4]))
        local, winner = cpu.conv_by_word_forward(
            WordTable(table, rows),
            lengths,
            [weight.shape[2] for weight in filters],
            torch.stack(biases) if biases else vectors.new_empty(0, 0),
            activation,
        )
        words = len(rows) if any(ctx.needs_input_grad) else 0
        kept, final, saved = cpu.rnn_forward(
            layer, [local], _local(weights, features), lengths, words, None, WordTable(gates, rows)
        )
        ctx.layer, ctx.activation, ctx.widths, ctx.first_gate = (
            layer,
            activation,
            widths,
            first_gate,
        )
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(matrix, local, winner, saved, rows, lengths, vectors, *parameters)
        return kept, final

    @staticmethod
    def backward(
        ctx: Any, grad_kept: Tensor | None, grad_final: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        matrix, local, winner, saved, rows, lengths, vectors, *parameters = ctx.saved_tensors
        grads = (None if ctx.layer.keep == "last" else grad_kept, grad_final)
        given = [grad for grad in grads if grad is not None]
        if modes.needs_torch_backward(*given) or not modes.is_eager(*given):

            def forward(vectors: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
                filters, biases, weights = _parts(parameters, ctx.widths)
                inputs = [pad(vectors[rows], lengths)]
                if filters:
                    local, _ = conv_max(inputs[0], filters, biases, lengths, ctx.activation, "cpu")
                    inputs.append(local)
                kept, final = fused_rnn(ctx.layer, inputs, weights, lengths)
                return pack(kept, lengths) if ctx.layer.keep == "states" else kept, final

            return (None,) * 5 + tuple(torch_gradients(forward, [vectors, *parameters], grads))

        filters, _, weights = _parts(parameters, ctx.widths)
        features, widths = vectors.shape[1], [weight.shape[2] for weight in filters]
        need_vectors, need_weights = ctx.needs_input_grad[5], any(ctx.needs_input_grad[6:])
        table = vectors.new_zeros(len(vectors), len(matrix))
        tensors = (*grads, [local], _local(weights, features), saved, lengths)
        gates = WordTable(table[:, ctx.first_gate :], rows)
        grad_local, *grad_weights = cpu.rnn_backward(
            ctx.layer, *tensors, [True], need_weights, None, gates
        )
        taps = WordTable(table, rows)
        cpu.conv_by_word_backward(grad_local, taps, lengths, widths, ctx.activation, local, winner)
        needs = (need_vectors, need_weights)
        grad_vectors, grad_matrix = cpu.table_backward(table, vectors, matrix, needs)
        if grad_matrix is None:
            return (None,) * 5 + (grad_vectors,) + (None,) * len(parameters)

        groups, grad_filters, grad_biases, first = local.shape[1], [], [], 0
        for width in widths:
            by_tap = grad_matrix[first : first + width * groups].view(width, groups, features)
            grad_filters.append(by_tap.permute(1, 2, 0))
            # Every window has its middle word.
            grad_biases.append(table.narrow(1, first + width // 2 * groups, groups).sum(0))
            first += width * groups
        for i, part in enumerate(grad_matrix[first:].chunk(len(weights) // 4)):
            grad_weights[4 * i] = torch.cat([part, grad_weights[4 * i]], dim=1)
        return (None,) * 5 + (grad_vectors, *grad_filters, *grad_biases, *grad_weights)


def _parts(
    parameters: Sequence[Tensor], widths: int
) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    given = list(parameters)
    return given[:widths], given[widths : 2 * widths], given[2 * widths :]


def _local(weights: Sequence[Tensor], features: int) -> list[Tensor]:
    """The recurrent layer's weights, without the columns that the table stands for."""
    return [weight[:, features:] if i % 4 == 0 else weight for i, weight in enumerate(weights)]
