"""Attributes that are computed on first use."""

from collections.abc import Callable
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
