"""Registration with `torch.library`, which is how compilers and tracers see the kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import route

_LIBRARY = torch.library.Library("hmlgsn", "FRAGMENT")


def define(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    autograd: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    # A meta kernel serves as the fake one, and `register_fake` takes far longer to import.
    _LIBRARY.impl(name, fake, "Meta")
    if autograd is not None:
        _LIBRARY.impl(name, autograd, "Autograd")
    return getattr(torch.ops.hmlgsn, name).default


def define_alias(schema: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """An operator that only calls others."""
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, function, "CompositeImplicitAutograd")
    return getattr(torch.ops.hmlgsn, name).default


def direct_apply(function: Any) -> Callable[..., Any]:
    """`function.apply`, without the pass over its arguments that only `torch.func` needs."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def torch_gradients(
    forward: Callable[..., tuple[Tensor, ...]],
    inputs: Sequence[Tensor],
    grads: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The backward pass of `forward` in plain torch, which can itself be differentiated."""
    keeps_graph = torch.is_grad_enabled()
    with torch.autocast(inputs[0].device.type, enabled=False), torch.enable_grad():
        # One input may be another, or have been computed from another.
        aliases = [tensor.view_as(tensor) for tensor in inputs]
        pairs = zip(forward(*aliases), grads, strict=True)
        given = [(out, grad) for out, grad in pairs if grad is not None and out.requires_grad]
        if not given:
            return [None] * len(inputs)
        outputs, seeds = zip(*given, strict=True)
        wanted = [alias for alias in aliases if alias.requires_grad]
        found = iter(
            torch.autograd.grad(outputs, wanted, seeds, create_graph=keeps_graph, allow_unused=True)
        )
    return [next(found) if alias.requires_grad else None for alias in aliases]


class TwiceDifferentiable(torch.autograd.Function):
    """For `count` outputs of an operator whose backward pass has no derivative, then its inputs.

    The outputs pass through, and their gradients pass back to that operator. Where a derivative
    is wanted, they bypass it, through `plain(lengths, *inputs)`.
    """

    @staticmethod
    def forward(ctx: Any, plain: Any, count: int, lengths: Any, *tensors: Tensor) -> Any:
        ctx.plain = plain
        ctx.save_for_backward(lengths, *tensors[count:])
        ctx.set_materialize_grads(False)
        return tuple(output.detach() for output in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if route.choose_backward(grads) == route.KERNEL:
            return None, None, None, *grads, *[None] * len(ctx.needs_input_grad[3 + len(grads) :])
        lengths, *inputs = ctx.saved_tensors
        bypassed = torch_gradients(partial(ctx.plain, lengths), inputs, grads)
        return *[None] * (3 + len(grads)), *bypassed
