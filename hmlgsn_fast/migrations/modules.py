"""Pickles name classes by module. This keeps the names in released pickles resolving."""

import sys
from types import ModuleType
from typing import Any

from hmlgsn_fast._support.lazy import lazy_imports

_FROZEN_LAYERS = (
    "GroupCNN",
    "ConvBank",
    "Recurrent",
    "BiGRU",
    "GRU",
    "LSTM",
    "GRUCell",
    "LSTMCell",
)
# Old module: where the classes that pickles name in it are now, and their names.
MOVED = {
    "calibration": {"inference.calibration": ["Calibration"]},
    "nn.config": {"config": ["NetworkConfig"]},
    "nn.frozen": {"migrations.frozen": [f"Frozen{name}" for name in _FROZEN_LAYERS]},
    "ops.frozen": {"migrations.frozen": ["PackedFilters", "PackedStack"]},
    "parts": {"model.parts": ["ModelParts"]},
    "search": {"inference.search": ["Hit"]},
    "text.subwords": {"text.vectors.subwords": ["Subwords"]},
    "text.vocabulary": {"text.vectors.vocabulary": ["Vocabulary"]},
}


def register_old_modules() -> None:
    """Each imports nothing until one of its classes is asked for."""
    for old, homes in MOVED.items():
        alias: Any = ModuleType(f"hmlgsn_fast.{old}")
        alias.__getattr__ = lazy_imports(alias.__name__, homes)
        sys.modules[alias.__name__] = alias
