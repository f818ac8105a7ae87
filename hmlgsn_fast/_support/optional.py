"""Packages that only some features need."""

from importlib import import_module
from typing import Any


def import_optional(name: str, *, extra: str, purpose: str) -> Any:
    """The module `name`, or an ImportError that says which extra brings it."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {name.partition('.')[0]} ({error}); "
            f"install it with `pip install 'hmlgsn_fast[{extra}]'`"
        ) from error
