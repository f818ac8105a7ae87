"""The encoder on a batch that repeats words, with one product for each distinct word.

A word's tap products and gate inputs depend on that word alone. So one product puts them in a
table, which both layers' kernels read by row, and backward sums the table's gradient by word before
its two products.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hmlgsn_fast.ops import route
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.backends import torch as torch_backend
from hmlgsn_fast.ops.conv import call as conv
from hmlgsn_fast.ops.derivatives import joined, regrouped, returned, torch_gradients
from hmlgsn_fast.ops.lengths import pad, unpad
from hmlgsn_fast.ops.rnn import call as rnn
from hmlgsn_fast.ops.weights import GatesByWord, TapsByWord, WordTable, directions_of, flattened


class Tracked(NamedTuple):
    """A call's tensors that may have gradients, or something else of each."""

    vectors: Sequence[Any]  # only one: [distinct words, features]
    filters: Sequence[Any]  # none, if there is no convolution
    biases: Sequence[Any]
    weights: Sequence[Any]  # the recurrent layer's


class Call(NamedTuple):
    """It gives what `stack` keeps, for the words `vectors[rows]` and their local features."""

    stack: rnn.Stack
    options: conv.Options
    rows: Tensor
    lengths: Tensor
    tensors: Tracked

    @property
    def widths(self) -> list[int]:
        return [weight.shape[2] for weight in self.tensors.filters]

    @property
    def tap_columns(self) -> int:
        """The table's first columns. The gates' follow."""
        return sum(weight.shape[0] * weight.shape[2] for weight in self.tensors.filters)

    def of_conv(self, table: Tensor) -> conv.Call:
        weights = TapsByWord(WordTable(table[:, : self.tap_columns], self.rows), self.widths)
        return conv.Call(
            conv.Filters(weights, self.tensors.biases, self.options), None, self.lengths
        )

    def of_rnn(self, table: Tensor, local: Tensor) -> rnn.Call:
        features, directions = self.tensors.vectors[0].shape[1], directions_of(self.tensors.weights)
        rest = flattened(
            [each._replace(weight_ih=each.weight_ih[:, features:]) for each in directions]
        )
        weights = GatesByWord(WordTable(table[:, self.tap_columns :], self.rows), rest)
        return rnn.Call(self.stack, [local], weights, self.lengths)


def saves_work(words: int, distinct: int) -> bool:
    """The table's products are direct, and gathering the weights for them takes some time."""
    return words - distinct >= max(64, words // 4)


def encode(call: Call, taken: route.Route) -> Tensor:
    return _Encoding.apply(call, taken.way == route.FUNCTION, *joined(call.tensors))


class _Encoding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, save: bool, *tracked: Tensor) -> Tensor:
        [vectors], filters, _, weights = call.tensors
        directions, features = directions_of(weights), vectors.shape[1]
        taps = [weight.permute(2, 0, 1).flatten(0, 1) for weight in filters]
        matrix = torch.cat([*taps, *(each.weight_ih[:, :features] for each in directions)])
        table = vectors @ matrix.T
        table[:, call.tap_columns :].add_(torch.cat([each.bias_ih for each in directions]))
        local, winner = vectors.new_empty(len(call.rows), 0), None
        if filters:
            local, winner = cpu.conv_forward(call.of_conv(table))
        saved_rows = 0 if save else None
        kept, *saved = cpu.rnn_forward(call.of_rnn(table, local), saved_rows)
        ctx.stack, ctx.options = call.stack, call.options
        ctx.sizes = list(map(len, call.tensors))
        ctx.save_for_backward(*saved, matrix, local, winner, call.rows, call.lengths, *tracked)
        return kept

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, matrix, local, winner, rows, lengths, *tracked = ctx.saved_tensors
        call = Call(ctx.stack, ctx.options, rows, lengths, regrouped(tracked, Tracked, ctx.sizes))
        if route.way_back([grad]) != route.KERNEL:

            def forward(tensors: Sequence[Tensor]) -> list[Tensor]:
                return [_in_torch(call._replace(tensors=regrouped(tensors, Tracked, ctx.sizes)))]

            return returned(ctx, torch_gradients(forward, tracked, [grad]))

        [vectors], needs = call.tensors.vectors, regrouped(ctx.needs_input_grad, Tracked, ctx.sizes)
        need_weights = any([*needs.filters, *needs.biases, *needs.weights])
        grad_table = vectors.new_zeros(len(vectors), len(matrix))
        [grad_local], grad_rest, _ = cpu.rnn_backward(
            rnn.Backward(call.of_rnn(grad_table, local), saved, [grad], [True], need_weights)
        )
        if call.widths:
            cpu.conv_backward(
                conv.Backward(call.of_conv(grad_table), grad_local, local, winner, True, True)
            )
        grads: list[Any] = [None] * (len(tracked) - 1)
        if need_weights:
            grads = _parameter_gradients(call, grad_table, grad_rest)
        return returned(ctx, [grad_table @ matrix if any(needs.vectors) else None, *grads])


def _parameter_gradients(call: Call, grad_table: Tensor, grad_rest: list[Tensor]) -> list[Tensor]:
    grad_matrix = grad_table.T @ call.tensors.vectors[0]
    grad_filters, grad_biases, first = [], [], 0
    for groups, features, width in (weight.shape for weight in call.tensors.filters):
        by_tap = grad_matrix[first : first + width * groups].view(width, groups, features)
        grad_filters.append(by_tap.permute(1, 2, 0))
        # Every window has its middle word.
        grad_biases.append(grad_table.narrow(1, first + width // 2 * groups, groups).sum(0))
        first += width * groups
    directions = directions_of(grad_rest)
    of_words = grad_matrix[first:].chunk(len(directions))
    whole = [
        each._replace(weight_ih=torch.cat([part, each.weight_ih], dim=1))
        for each, part in zip(directions, of_words, strict=True)
    ]
    return [*grad_filters, *grad_biases, *flattened(whole)]


def _in_torch(call: Call) -> Tensor:
    [vectors], filters, biases, weights = call.tensors
    stack, lengths = call.stack, call.lengths
    words = pad(vectors[call.rows], lengths)
    parts = [words]
    if filters:
        layer = conv.Filters(filters, biases, call.options)
        parts.append(torch_backend.conv_forward(conv.Call(layer, words, lengths))[0])
    kept, _ = torch_backend.recur(parts, lengths, weights, stack.cell, stack.keep)
    return unpad(kept, lengths) if stack.keep == "states" else kept
