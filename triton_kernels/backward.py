"""Backward: route each gradient to its winner, then one matmul for each kind of gradient.

Both matmuls take a NaN or an infinity in `x` or in a weight as zero. One in `out` or `grad_out`
spreads as it does in the reference.
"""

from collections.abc import Sequence

from torch import Tensor

from .grad_weights import weight_gradients
from .grad_x import input_gradient
from .launch import Job
from .route import route
from .taps import arrange_taps
from .words import Words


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
    *,
    allow_tf32: bool,
) -> tuple[Tensor | None, list[Tensor], list[Tensor]]:
    """Returns the gradients of `x`, of each weight and of each bias, where they are needed."""
    taps = arrange_taps(tuple(weight.shape[2] for weight in weights))
    words = Words.of(x, taps.reach)
    job = Job.of(weights, words.positions, allow_tf32)
    routed = route(grad_out, out, winner, lengths, activation, words, taps)
    grad_x = input_gradient(routed, words, weights, lengths, taps, job) if need_x else None
    if not need_weights:
        return grad_x, [], []
    return grad_x, *weight_gradients(routed, words, weights, taps, job)
