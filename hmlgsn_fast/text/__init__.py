"""Texts in, token vectors out: tokenisers and word vectors. Nothing here imports torch."""

from hmlgsn_fast.text.loading import load_vectors
from hmlgsn_fast.text.vectors import WordVectors

__all__ = ["WordVectors", "load_vectors"]
