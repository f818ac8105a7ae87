"""What the autograd functions share: their tensors in named groups, and derivatives in torch."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from hmlgsn_fast.ops import route

Groups = TypeVar("Groups", bound=tuple[Sequence[Any], ...])


def joined(groups: Sequence[Sequence[Any]]) -> list[Any]:
    """An autograd function sees only the tensors that are its own arguments."""
    return [item for group in groups for item in group]


def regrouped(items: Sequence[Any], record: type[Groups], sizes: Sequence[int]) -> Groups:
    """The last of `items`, in groups of these sizes."""
    rest = iter(items[len(items) - sum(sizes) :])
    return record(*[list(islice(rest, size)) for size in sizes])


def direct_apply(function: Any) -> Callable[..., Any]:
    """`function.apply`, without the pass over its arguments that only `torch.func` needs."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def returned(ctx: Any, gradients: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    """What `backward` gives, from the gradients of its function's last arguments."""
    padded = [None] * (len(ctx.needs_input_grad) - len(gradients)) + list(gradients)
    return tuple(
        [grad if need else None for grad, need in zip(padded, ctx.needs_input_grad, strict=True)]
    )


def torch_gradients(
    forward: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    inputs: Sequence[Tensor],
    grads: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The backward pass of `forward` in plain torch, which can itself be differentiated."""
    keeps_graph = torch.is_grad_enabled()
    with torch.autocast(inputs[0].device.type, enabled=False), torch.enable_grad():
        # One input may be another, or have been computed from another.
        aliases = [tensor.view_as(tensor) for tensor in inputs]
        pairs = zip(forward(aliases), grads, strict=True)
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
    is wanted, they bypass it, through `plain(lengths, inputs)`.
    """

    @staticmethod
    def forward(ctx: Any, plain: Any, count: int, lengths: Any, *tensors: Tensor) -> Any:
        outputs, inputs = tensors[:count], tensors[count:]
        ctx.plain, ctx.inputs = plain, len(inputs)
        ctx.save_for_backward(lengths, *inputs)
        ctx.set_materialize_grads(False)
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if route.way_back(grads) == route.KERNEL:
            return returned(ctx, [*grads, *[None] * ctx.inputs])
        lengths, *inputs = ctx.saved_tensors
        return returned(ctx, torch_gradients(partial(ctx.plain, lengths), inputs, grads))
