"""Refuses what a frozen model cannot do, before any part of it has changed. Pickles name these.

Torch applies such changes a child at a time. So each module above a frozen layer has its own
methods, which refuse first. Its class is left as it was.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from hmlgsn_fast.ops.packed import refuse


def protect(module: nn.Module, frozen: set[nn.Module]) -> bool:
    """Returns whether `module` is or holds one of `frozen`."""
    holders = [protect(child, frozen) for child in module.children()]
    if module not in frozen and not any(holders):
        return False
    vars(module).update(
        train=partial(train, module),
        requires_grad_=partial(requires_grad_, module),
        _apply=partial(apply, module),
        state_dict=state_dict,
        load_state_dict=load_state_dict,
    )
    return True


def train(module: nn.Module, mode: bool = True) -> nn.Module:
    return refuse("it cannot be trained") if mode else type(module).train(module, False)


def requires_grad_(module: nn.Module, requires_grad: bool = True) -> nn.Module:
    return refuse("it cannot be trained") if requires_grad else module


def apply(module: nn.Module, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> nn.Module:
    moved = fn(torch.empty(1, dtype=torch.float32, device="cpu"))
    if not moved.is_cpu or moved.dtype is not torch.float32:
        refuse("it stays float32, on the CPU")
    return type(module)._apply(module, fn, recurse)


def state_dict(*_: Any, **__: Any) -> NoReturn:
    refuse("it has no state_dict, though it can be pickled whole")


def load_state_dict(*_: Any, **__: Any) -> NoReturn:
    refuse("it cannot load weights")


class Fixed(dict[Any, Any]):
    """A module's parameters, children or hooks, where packed weights would not follow a change."""

    def __setitem__(self, name: Any, value: Any) -> None:
        if self.get(name) is not value:
            refuse("its parts cannot be changed")

    def __delitem__(self, name: Any) -> NoReturn:
        refuse("its parts cannot be changed")

    def __reduce__(self) -> tuple[Any, ...]:
        return Fixed, (dict(self),)


def fix(module: nn.Module, *tables: str) -> None:
    vars(module).update({name: Fixed(vars(module)[name]) for name in tables})
