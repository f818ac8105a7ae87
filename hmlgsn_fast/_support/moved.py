"""Pickles name classes by module. This keeps the names in released pickles resolving."""

import sys
from types import ModuleType
from typing import Any

from hmlgsn_fast._support.lazy import lazy_imports

# Old module: the class that pickles name in it, and its module now.
MOVED = {
    "calibration": ("Calibration", "inference.calibration"),
    "nn.config": ("NetworkConfig", "config"),
    "parts": ("ModelParts", "model.parts"),
    "search": ("Hit", "inference.search"),
    "text.subwords": ("Subwords", "text.vectors.subwords"),
    "text.vocabulary": ("Vocabulary", "text.vectors.vocabulary"),
}


def register_old_modules() -> None:
    """Each imports nothing until its one class is asked for."""
    for old, (name, home) in MOVED.items():
        alias: Any = ModuleType(f"hmlgsn_fast.{old}")
        alias.__getattr__ = lazy_imports(alias.__name__, {home: [name]})
        sys.modules[alias.__name__] = alias
