"""Word vectors, in memory or memory-mapped."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.arrays import Arrays, require
from hmlgsn_fast.text.vectors.subwords import MAX_NGRAM, Subwords
from hmlgsn_fast.text.vectors.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class VectorTable:
    """A row for each word of a vocabulary and, from fastText, a row for each n-gram bucket."""

    vocabulary: Vocabulary
    rows: NDArray[np.float32]
    subwords: Subwords | None
    # These two are kept, so that nothing has to read all of a mapped table.
    mean_norm: float
    sha256: bytes

    def from_subwords(self, word: str) -> NDArray[np.float32] | None:
        """Return the mean of a word's n-gram vectors, or None where it has none."""
        if self.subwords is None:
            return None
        total, count = self.subwords.total(word.encode(errors="surrogatepass"))
        return (total / count).astype(np.float32) if count else None

    def arrays(self) -> Arrays:
        arrays = {**self.vocabulary.arrays(), "rows": self.rows}
        arrays["mean_norm"] = np.array([self.mean_norm])
        arrays["sha256"] = np.frombuffer(self.sha256, np.uint8)
        if self.subwords is not None:
            arrays["buckets"] = self.subwords.buckets
            arrays["ngrams"] = np.array([self.subwords.shortest, self.subwords.longest], np.int64)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        rows = require(arrays, "rows", np.float32, None, None)
        mean_norm = require(arrays, "mean_norm", np.float64, 1).item()
        if not rows.size or not 0 <= mean_norm < np.inf:
            raise ValueError("the table is empty, or its mean norm is not a length")
        subwords = None
        if "buckets" in arrays or "ngrams" in arrays:
            buckets = require(arrays, "buckets", np.float32, None, rows.shape[1])
            shortest, longest = require(arrays, "ngrams", np.int64, 2).tolist()
            if not len(buckets) or not 0 < longest <= MAX_NGRAM:
                raise ValueError("the n-gram settings are out of range")
            subwords = Subwords(buckets, shortest, longest)
        sha256 = require(arrays, "sha256", np.uint8, 32).tobytes()
        return cls(Vocabulary.from_arrays(arrays, len(rows)), rows, subwords, mean_norm, sha256)


class WordVectors:
    """What `load_vectors` returns.

    `vectors[word]` is a float32 array of `vectors.dim` numbers. `in`, `len` and iteration cover the
    file's vocabulary; a fastText `.bin` also gives vectors for words outside it.
    """

    def __init__(self, table: VectorTable) -> None:
        self._table = table

    @property
    def dim(self) -> int:
        return int(self._table.rows.shape[1])

    def __len__(self) -> int:
        return len(self._table.vocabulary)

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.vocabulary)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._table.vocabulary.find(word) is not None

    def __getitem__(self, word: str) -> NDArray[np.float32]:
        if not isinstance(word, str):
            raise TypeError(f"the word is of type {type(word).__name__}; expected a str")
        row = self._table.vocabulary.find(word)
        vector = self._table.from_subwords(word) if row is None else self._table.rows[row].copy()
        if vector is None:
            raise KeyError(word)
        return vector

    def __repr__(self) -> str:
        return f"WordVectors({len(self):,} words, dim={self.dim})"
