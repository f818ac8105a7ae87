"""The compiled text engine, from csrc/text."""

from importlib import import_module
from typing import Any

try:
    engine: Any = import_module("hmlgsn_fast._text")
except ImportError as error:
    raise ImportError(
        f"the text engine did not load ({error}); rebuild it with `pip install .`"
    ) from error
