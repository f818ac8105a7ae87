"""Registration with `torch.library`, which is how compilers and tracers see the kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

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


def eager_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, for use outside `torch.func`.

    A function with a `setup_context` has its arguments bound by name on each call, which takes
    longer than a small layer's arithmetic.
    """

    def forward(ctx: Any, *inputs: Any) -> Any:
        outputs = function.forward(*inputs)
        function.setup_context(ctx, inputs, outputs)
        return outputs

    methods = {"forward": staticmethod(forward), "backward": staticmethod(function.backward)}
    eager: Any = type(function.__name__, (torch.autograd.Function,), methods)
    return eager.apply


def torch_gradients(
    forward: Callable[..., tuple[Tensor, ...]],
    inputs: Sequence[Tensor],
    grads: Sequence[Tensor | None],
) -> list[Tensor]:
    """The backward pass of `forward` in plain torch, which can itself be differentiated."""
    with torch.autocast(inputs[0].device.type, enabled=False):
        outputs, pull_back, *_ = torch.func.vjp(forward, *inputs)
        given = zip(grads, outputs, strict=True)
        return list(pull_back(tuple(torch.zeros_like(out) if g is None else g for g, out in given)))


def vmap_by_loop(
    function: Callable[..., tuple[Tensor, ...]], count: int, in_dims: tuple[Any, ...], *args: Any
) -> tuple[tuple[Tensor, ...], int]:
    """A `vmap` rule for any arguments: one call for each entry of the mapped dimension."""
    mapped = list(zip(args, in_dims, strict=True))
    results = [
        function(*(arg if dim is None else arg.select(dim, i) for arg, dim in mapped))
        for i in range(count)
    ]
    return tuple(torch.stack(outputs) for outputs in zip(*results, strict=True)), 0
