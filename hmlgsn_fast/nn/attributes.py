"""Quick access to a module's members. `Module.__getattr__` is slow beside a short call."""

from typing import Any

from torch import nn


def parameter(module: nn.Module, name: str) -> Any:
    # A parametrised weight is a property instead.
    parameters = module._parameters
    return parameters[name] if name in parameters else getattr(module, name)


def child(module: nn.Module, name: str) -> Any:
    """None where the module has no such child."""
    return module._modules.get(name)
