"""The convolution as one node of autograd."""

from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import route
from hmlgsn_fast.ops.backends import operators
from hmlgsn_fast.ops.backends import torch as torch_backend
from hmlgsn_fast.ops.conv.call import Backward, Call, Filters, in_type
from hmlgsn_fast.ops.derivatives import direct_apply, returned


def differentiable(kernels: Any, call: Call) -> tuple[Tensor, Any]:
    """`kernels.conv_forward(call)`, with `kernels.conv_backward` as its backward pass.

    The call must ask for the winners.
    """
    filters = call.filters
    out, winner = _apply(kernels, call, call.x, *filters.weights, *filters.biases)
    # The caller may change pooled values in place, as it could the result of `torch.cat`.
    return out.clone() if filters.options.pool == "words" else out, winner


class _Convolution(torch.autograd.Function):
    """Beyond its inputs, backward keeps only the output and the winners."""

    @staticmethod
    def forward(ctx: Any, kernels: Any, call: Call, *_tracked: Tensor) -> tuple[Tensor, Any]:
        filters, x, lengths, _, ctx.autocast = call
        out, winner = kernels.conv_forward(call)
        ctx.kernels, ctx.options, ctx.backend = kernels, filters.options, filters.backend
        ctx.has_biases = bool(filters.biases)
        ctx.set_materialize_grads(False)
        kept = None if filters.options.activation == "identity" else out
        ctx.save_for_backward(kept, winner, lengths, x, *filters.weights)
        return out, winner

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if grad_out is None:
            return returned(ctx, [])
        out, winner, lengths, x, *weights = ctx.saved_tensors
        _, _, need_x, *need_parameters = ctx.needs_input_grad
        filters, autocast = Filters(weights, (), ctx.options, ctx.backend), ctx.autocast
        out = grad_out if out is None else out  # its values then go unused
        way = route.way_back([grad_out], [x, *weights])
        kernels = {route.OPERATOR: operators, route.TORCH: torch_backend}.get(way, ctx.kernels)
        if autocast and kernels is not ctx.kernels:
            (filters, x), autocast = in_type(autocast.result, filters, x), None
        call = Call(filters, x, lengths, autocast=autocast)
        grad_x, grad_weights, grad_biases = kernels.conv_backward(
            Backward(call, grad_out, out, winner, need_x, any(need_parameters))
        )
        grads = [*grad_weights, *(grad_biases if ctx.has_biases else ())]
        return returned(ctx, [grad_x, *(grads or [None] * len(need_parameters))])


_apply = direct_apply(_Convolution)
