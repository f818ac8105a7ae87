"""Registration with `torch.library`, which is how compilers and tracers see the kernels."""

from collections.abc import Callable
from typing import Any

import torch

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
