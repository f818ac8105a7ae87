"""Looks into modules. `Module.__getattr__` is slow beside a short call."""

from typing import Any

from torch import nn
from torch.nn.modules import module as every_module
from torch.nn.utils.parametrize import type_before_parametrizations

from hmlgsn_fast.ops.packed import refuse

_GLOBAL_HOOKS = [
    getattr(every_module, f"_global_{kind}_hooks")
    for kind in ("forward_pre", "forward", "backward_pre", "backward")
]


def parameter(module: nn.Module, name: str) -> Any:
    # A parametrised weight is a property instead.
    parameters = module._parameters
    return parameters[name] if name in parameters else getattr(module, name)


def child(module: nn.Module, name: str) -> Any:
    """None where the module has no such child."""
    return module._modules.get(name)


def is_plain(module: Any, *kinds: type) -> bool:
    """Calling `module` would run the `forward` of one of `kinds`, and nothing else.

    Only then may a parent compute from its parameters. Otherwise it must be called.
    """
    state = module.__dict__
    return (type(module) in kinds or type_before_parametrizations(module) in kinds) and not (
        state["_forward_pre_hooks"]
        or state["_forward_hooks"]
        or state["_backward_pre_hooks"]
        or state["_backward_hooks"]
        or "forward" in state
        or any(_GLOBAL_HOOKS)
    )


class Freezable(nn.Module):
    """One of this library's layers. Once frozen, it computes from `_packed` alone."""

    _packed: Any = None

    def __setattr__(self, name: str, value: Any) -> None:
        if self._packed is not None and name in ("activation", "padding", "pool", "backend"):
            refuse(f"its {name} cannot be changed")
        super().__setattr__(name, value)

    def _frozen_repr(self) -> str:
        return "" if self._packed is None else f", frozen={self._packed.precision!r}"


def as_fx_node(module: nn.Module, method: str, *arguments: Any) -> Any:
    """The call as one node of a `torch.fx` graph, as calls of torch's own layers are."""
    tracer = arguments[0].tracer
    if module is tracer.root:
        raise TypeError(f"torch.fx traces a {type(module).__name__} only inside another module")
    if method == "forward" and is_plain(module, type(module)):
        return tracer.create_proxy("call_module", tracer.path_of_module(module), arguments, {})
    # Its hooks have been traced already.
    return tracer.create_proxy("call_method", method, (module, *arguments), {})
