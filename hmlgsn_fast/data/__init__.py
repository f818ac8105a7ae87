"""Files of sentence pairs and of texts. Nothing here imports torch or NumPy."""

from hmlgsn_fast.data.loading import load_pairs, open_pairs, open_texts
from hmlgsn_fast.data.pairs import Pair, Pairs

__all__ = ["Pair", "Pairs", "load_pairs", "open_pairs", "open_texts"]
