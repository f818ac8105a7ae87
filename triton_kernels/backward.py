"""Backward: route each gradient to its winner, then one matmul for each kind of gradient.

Both matmuls take a NaN or an infinity in `x` or in a weight as zero. One in `out` or `grad_out`
spreads as it does in the reference.
"""

from collections.abc import Sequence

from torch import Tensor

from .grad_weights import weight_gradients
from .grad_x import input_gradient
from .route import route
from .words import Call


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
    call = Call.of(x, weights, lengths, allow_tf32)
    routed = route(call, grad_out, out, winner, activation)
    grad_x = input_gradient(call, routed) if need_x else None
    return (grad_x, *weight_gradients(call, routed)) if need_weights else (grad_x, [], [])
