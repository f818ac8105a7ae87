"""Files of sentence pairs and of texts. Nothing here imports torch or NumPy."""

from hmlgsn_fast.data.classes import Classes
from hmlgsn_fast.data.loading import load_classes, load_pairs, open_column, open_pairs, open_texts
from hmlgsn_fast.data.pairs import Pair, Pairs, Triplet

__all__ = [
    "Classes",
    "Pair",
    "Pairs",
    "Triplet",
    "load_classes",
    "load_pairs",
    "open_column",
    "open_pairs",
    "open_texts",
]
