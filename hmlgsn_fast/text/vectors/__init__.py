"""Word vectors, and the readers of their files."""

from hmlgsn_fast.text.vectors.loading import load_vectors
from hmlgsn_fast.text.vectors.table import VectorTable, WordVectors

__all__ = ["VectorTable", "WordVectors", "load_vectors"]
