"""`torch.ops.hmlgsn.conv` and its backward pass. Exported programs name the first."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import route, torch_state
from hmlgsn_fast.ops.backends import cpu, operators
from hmlgsn_fast.ops.backends import torch as torch_backend
from hmlgsn_fast.ops.conv.autograd import differentiable
from hmlgsn_fast.ops.conv.call import Backward, Call, Filters, Options
from hmlgsn_fast.ops.conv.run import COVERAGE, is_empty
from hmlgsn_fast.ops.library import define


def _kernels(call: Call) -> Any:
    filters = call.filters
    kernels = route.kernels_for(call.x, filters.backend, COVERAGE[filters.options.pool])
    return kernels if kernels is cpu or (kernels and not is_empty(call)) else torch_backend


def _forward(call: Call) -> tuple[Tensor, Tensor]:
    out, winner = _kernels(call).conv_forward(call)
    return out.contiguous(), _forward_fake(call)[1] if winner is None else winner.contiguous()


def _forward_fake(call: Call) -> tuple[Tensor, Tensor]:
    x, lengths, weights, pool = (
        call.x,
        call.lengths,
        call.filters.weights,
        call.filters.options.pool,
    )
    if pool == "widths":
        shape = (*x.shape[:-1], weights[0].shape[0])
        return x.new_empty(shape), x.new_empty(shape, dtype=torch.uint8)
    rows = x.shape[:-1] if pool == "nothing" else (x if lengths is None else lengths).shape[:1]
    out = x.new_empty((*rows, sum(weight.shape[0] for weight in weights)))
    return out, x.new_empty(out.shape if pool == "words" else 0, dtype=torch.int64)


def _forward_below_autograd(call: Call) -> tuple[Tensor, Tensor]:
    with torch_state.below_autograd():
        return operators.conv_forward(call)


_BELOW_AUTOGRAD = SimpleNamespace(
    conv_forward=_forward_below_autograd, conv_backward=operators.conv_backward
)


def _forward_autograd(call: Call) -> tuple[Tensor, Tensor]:
    if torch_state.needs_gradient((call.x, *call.filters.weights, *call.filters.biases)):
        return differentiable(_BELOW_AUTOGRAD, call)
    return _forward_below_autograd(call)


def _backward(backward: Backward) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    grad_x, grad_weights, grad_biases = _kernels(backward.call).conv_backward(backward)
    return backward.call.x.new_empty(0) if grad_x is None else grad_x, grad_weights, grad_biases


def _backward_fake(backward: Backward) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    x = backward.call.x
    wanted = backward.call.filters.weights if backward.need_weights else []
    return (
        x.new_empty(x.shape if backward.need_x else 0),
        [weight.new_empty(weight.shape) for weight in wanted],
        [weight.new_empty(weight.shape[0]) for weight in wanted],
    )


def _with_forward_schema(function: Callable[[Call], Any]) -> Callable[..., Any]:
    def adapted(
        x: Tensor,
        weights: Sequence[Tensor],
        biases: Sequence[Tensor],
        lengths: Tensor | None,
        activation: str,
        pool: str,
        padding: str,
        backend: str,
    ) -> Any:
        filters = Filters(weights, biases, Options(activation, pool, padding), backend)
        return function(Call(filters, x, lengths, need_winner=True))

    return adapted


def _with_backward_schema(function: Callable[[Backward], Any]) -> Callable[..., Any]:
    def adapted(
        grad_out: Tensor,
        x: Tensor,
        weights: Sequence[Tensor],
        out: Tensor,
        winner: Tensor | None,
        lengths: Tensor | None,
        activation: str,
        pool: str,
        padding: str,
        need_x: bool,
        need_weights: bool,
        backend: str,
    ) -> Any:
        call = Call(Filters(weights, (), Options(activation, pool, padding), backend), x, lengths)
        return function(Backward(call, grad_out, out, winner, need_x, need_weights))

    return adapted


define(
    "conv(Tensor x, Tensor[] weights, Tensor[] biases, Tensor? lengths, str activation, str pool, "
    "str padding, str backend) -> (Tensor, Tensor)",
    kernel=_with_forward_schema(_forward),
    fake=_with_forward_schema(_forward_fake),
    autograd=_with_forward_schema(_forward_autograd),
)
define(
    "conv_backward(Tensor grad_out, Tensor x, Tensor[] weights, Tensor out, Tensor? winner, "
    "Tensor? lengths, str activation, str pool, str padding, bool need_x, bool need_weights, "
    "str backend) -> (Tensor, Tensor[], Tensor[])",
    kernel=_with_backward_schema(_backward),
    fake=_with_backward_schema(_backward_fake),
)
