"""Looks into modules. `Module.__getattr__` is slow beside a short call."""

from typing import Any

from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations


def parameter(module: nn.Module, name: str) -> Any:
    # A parametrised weight is a property instead.
    parameters = module._parameters
    return parameters[name] if name in parameters else getattr(module, name)


def child(module: nn.Module, name: str) -> Any:
    """None where the module has no such child."""
    return module._modules.get(name)


def is_plain(module: nn.Module, *kinds: type) -> bool:
    """Calling `module` would run the `forward` of one of `kinds`, and nothing else.

    Only then may a parent compute from its parameters. Otherwise it must be called.
    """
    return (type(module) in kinds or type_before_parametrizations(module) in kinds) and not (
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or "forward" in module.__dict__
    )
