"""HM-LGSN sentence similarity on fused kernels.

Names load on first use, so that the command line starts quickly and a layer needs only torch.
"""

from typing import TYPE_CHECKING

from hmlgsn_fast._support.lazy import lazy_imports
from hmlgsn_fast.migrations.modules import register_old_modules

if TYPE_CHECKING:
    from hmlgsn_fast.data import load_pairs
    from hmlgsn_fast.nn import GRU, HMLGSN, LSTM, BiGRU, ConvBank, GroupCNN, accelerate, freeze
    from hmlgsn_fast.ops import available_backends, disable, enable, multi_width_conv_max
    from hmlgsn_fast.similarity import SentenceSimilarity
    from hmlgsn_fast.text.vectors import load_vectors

__version__ = "0.3.0"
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
    "data": ["load_pairs"],
    "nn": ["GRU", "HMLGSN", "LSTM", "BiGRU", "ConvBank", "GroupCNN", "accelerate", "freeze"],
    "ops": ["available_backends", "disable", "enable", "multi_width_conv_max"],
    "similarity": ["SentenceSimilarity"],
    "text.vectors": ["load_vectors"],
}

__getattr__ = lazy_imports(__name__, _HOMES)
register_old_modules()


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
