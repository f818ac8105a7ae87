"""Pickles name classes by module. This keeps the names in released pickles resolving."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# Old module: the class that pickles name in it, and its module now.
MOVED = {
    "calibration": ("Calibration", "inference.calibration"),
    "nn.config": ("NetworkConfig", "config"),
    "parts": ("ModelParts", "model.parts"),
    "search": ("Hit", "inference.search"),
    "text.subwords": ("Subwords", "text.vectors.subwords"),
    "text.vocabulary": ("Vocabulary", "text.vectors.vocabulary"),
}


class _Alias(ModuleType):
    """Imports nothing until its one class is asked for."""

    def __getattr__(self, name: str) -> Any:
        wanted, home = MOVED[self.__name__.partition(".")[2]]
        if name != wanted:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"hmlgsn_fast.{home}"), name)


def register_old_modules() -> None:
    for old in MOVED:
        sys.modules[f"hmlgsn_fast.{old}"] = _Alias(f"hmlgsn_fast.{old}")
