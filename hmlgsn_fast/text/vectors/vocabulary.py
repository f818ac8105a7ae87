"""Words and their row numbers as three flat arrays, so that millions of words open at once."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.arrays import Arrays, require

_ROW_BITS = 31
MAX_WORDS = 2**_ROW_BITS - 1


@dataclass(frozen=True, eq=False)
class Vocabulary:
    spellings: NDArray[np.uint8]  # every word in UTF-8, end to end
    offsets: NDArray[np.int64]  # word i is spellings[offsets[i] : offsets[i + 1]]
    keys: NDArray[np.int64]  # sorted; a word's CRC-32 in the high bits and its row in the low

    @classmethod
    def of(cls, words: Collection[bytes]) -> Self:
        """Index distinct words, given in UTF-8 and in the order of their rows."""
        count = len(words)
        offsets = np.zeros(count + 1, np.int64)
        np.cumsum(np.fromiter(map(len, words), np.int64, count), out=offsets[1:])
        keys = np.fromiter(map(crc32, words), np.int64, count) << _ROW_BITS | np.arange(count)
        return cls(np.frombuffer(b"".join(words), np.uint8), offsets, np.sort(keys))

    @classmethod
    def from_arrays(cls, arrays: Arrays, size: int) -> Self:
        return cls(
            require(arrays, "spellings", np.uint8, None),
            require(arrays, "offsets", np.int64, size + 1),
            require(arrays, "keys", np.int64, size),
        )

    def arrays(self) -> Arrays:
        return {"spellings": self.spellings, "offsets": self.offsets, "keys": self.keys}

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[str]:
        return (self._spelling(row).decode(errors="replace") for row in range(len(self)))

    def find(self, word: str) -> int | None:
        """Return the word's row, or None."""
        spelling = word.encode(errors="surrogatepass")
        checksum = crc32(spelling)
        for position in range(self.keys.searchsorted(checksum << _ROW_BITS), len(self)):
            found, row = divmod(self.keys.item(position), 1 << _ROW_BITS)
            if found != checksum:
                break
            if row < len(self) and self._spelling(row) == spelling:
                return row
        return None

    def _spelling(self, row: int) -> bytes:
        return self.spellings[self.offsets.item(row) : self.offsets.item(row + 1)].tobytes()
