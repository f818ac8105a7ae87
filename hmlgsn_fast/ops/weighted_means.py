"""Several weighted means of each sentence's word vectors, as signed-gate pooling takes them."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hmlgsn_fast.ops import route
from hmlgsn_fast.ops.lengths import mean_of_words
from hmlgsn_fast.ops.library import torch_gradients


def of_unpadded(words: Tensor, weights: Tensor, lengths: Tensor) -> Tensor:
    """[sentences, means, features], from `words` [words, features] and `weights` [words, means]."""
    means = [mean_of_words(words * weight[:, None], lengths) for weight in weights.unbind(1)]
    return torch.stack(means, dim=1)


class OfRows(torch.autograd.Function):
    """`of_unpadded(vectors[rows], weights, lengths)`, without a copy of each word's vector."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, lengths: Tensor, vectors: Tensor, weights: Tensor
    ) -> Tensor:
        ctx.save_for_backward(rows, lengths, vectors, weights)
        return _bags(rows, lengths, vectors, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, lengths, *inputs = ctx.saved_tensors
        if route.choose_backward([grad]) != route.KERNEL:
            # embedding_bag has no second derivative.
            plain = partial(_gathered, rows, lengths)
            return None, None, *torch_gradients(plain, inputs, [grad])
        needs = ctx.needs_input_grad[2:]
        leaves = [t.detach().requires_grad_(need) for t, need in zip(inputs, needs, strict=True)]
        with torch.enable_grad():
            _bags(rows, lengths, *leaves).backward(grad)
        return None, None, *(leaf.grad for leaf in leaves)


def _gathered(rows: Tensor, lengths: Tensor, vectors: Tensor, weights: Tensor) -> tuple[Tensor]:
    return (of_unpadded(vectors[rows], weights, lengths),)


def _bags(rows: Tensor, lengths: Tensor, vectors: Tensor, weights: Tensor) -> Tensor:
    starts = lengths.cumsum(0) - lengths
    sums = [
        functional.embedding_bag(rows, vectors, starts, mode="sum", per_sample_weights=weight)
        for weight in weights.T.contiguous()
    ]
    return torch.stack(sums, dim=1) / lengths.clamp(min=1)[:, None, None]
