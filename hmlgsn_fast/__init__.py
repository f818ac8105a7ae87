"""HM-LGSN sentence similarity on fused kernels.

Names load on first use, so that the command line starts quickly and a layer needs only torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hmlgsn_fast._support.moved import register_old_modules

if TYPE_CHECKING:
    from hmlgsn_fast.data import load_pairs
    from hmlgsn_fast.nn import GRU, HMLGSN, LSTM, BiGRU, ConvBank, GroupCNN, accelerate, freeze
    from hmlgsn_fast.ops import available_backends, disable, enable, multi_width_conv_max
    from hmlgsn_fast.similarity import SentenceSimilarity
    from hmlgsn_fast.text.vectors import load_vectors

__version__ = "0.2.0"
__all__ = [
    "GRU",
    "HMLGSN",
    "LSTM",
    "BiGRU",
    "ConvBank",
    "GroupCNN",
    "SentenceSimilarity",
    "accelerate",
    "available_backends",
    "disable",
    "enable",
    "freeze",
    "load_pairs",
    "load_vectors",
    "multi_width_conv_max",
]

_HOMES = {
    "GRU": "nn",
    "HMLGSN": "nn",
    "LSTM": "nn",
    "BiGRU": "nn",
    "ConvBank": "nn",
    "GroupCNN": "nn",
    "SentenceSimilarity": "similarity",
    "accelerate": "nn",
    "available_backends": "ops",
    "disable": "ops",
    "enable": "ops",
    "freeze": "nn",
    "load_pairs": "data",
    "load_vectors": "text.vectors",
    "multi_width_conv_max": "ops",
}

register_old_modules()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
