"""fastText's character n-grams, which give a vector to any word."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MAX_NGRAM = 32
_BATCH_ROWS = 256

_FNV_OFFSET, _FNV_PRIME = 2166136261, 16777619
# fastText hashes signed chars, so a byte above 127 enters with its sign extended.
_SIGN_EXTENDED = [byte if byte < 128 else byte | 0xFFFFFF00 for byte in range(256)]


@dataclass(frozen=True, eq=False)
class Subwords:
    buckets: NDArray[np.float32]  # [buckets, dim]
    shortest: int
    longest: int

    def total(self, word: bytes) -> tuple[NDArray[np.float64], int]:
        """Return the sum of a word's n-gram vectors, and how many they are."""
        ids = self._ids(word)
        total = np.zeros(self.buckets.shape[1])
        for start in range(0, len(ids), _BATCH_ROWS):
            total += self.buckets[ids[start : start + _BATCH_ROWS]].sum(axis=0, dtype=np.float64)
        return total, len(ids)

    def _ids(self, word: bytes) -> list[int]:
        """Return the buckets of the n-grams of `<word>`, counted in UTF-8 characters."""
        marked = b"<" + word + b">"
        starts = [i for i, byte in enumerate(marked) if byte & 0xC0 != 0x80] + [len(marked)]
        characters = len(starts) - 1
        found = []
        for first in range(characters):
            value = _FNV_OFFSET
            for last in range(first, min(first + self.longest, characters)):
                for byte in marked[starts[last] : starts[last + 1]]:
                    value = (value ^ _SIGN_EXTENDED[byte]) * _FNV_PRIME & 0xFFFFFFFF
                is_boundary_only = first == last and first in (0, characters - 1)
                if last - first + 1 >= self.shortest and not is_boundary_only:
                    found.append(value % len(self.buckets))
        return found
