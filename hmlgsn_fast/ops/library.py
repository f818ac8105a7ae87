"""Registration with `torch.library`, which is how compilers and tracers see the kernels."""

from collections.abc import Callable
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
