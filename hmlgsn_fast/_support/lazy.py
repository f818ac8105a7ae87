"""Attributes that are computed, or imported, on first use."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """`functools.cached_property` without the lock of Python 3.11, which a fork can leave held.

    Threads that race may each compute a value, but all get the same one.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            raise AttributeError(self._compute.__name__)  # so a dataclass sees no default
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def lazy_imports(module: str, homes: dict[str, list[str]]) -> Callable[[str], Any]:
    """A `__getattr__` for `module`. `homes` lists its names under the modules that define them."""

    def imported(name: str) -> Any:
        for home, names in homes.items():
            if name in names:
                value = getattr(import_module(f"hmlgsn_fast.{home}"), name)
                return vars(sys.modules[module]).setdefault(name, value)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return imported
