"""A bounded cache from each word, as it was typed, to its token ids.

Ids are kept as packed bytes, so a text of known words is one split, one map and one join, all of
which run in C. This is exact because no tokeniser here looks across a space.
"""

import threading
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast.text.normalize import normalize_words

CACHE_BYTES = 16 << 20
_ENTRY_BYTES = 120  # a dict slot, and the headers of a str and a bytes
_ID_BYTES = 8

UNSEEN = -1


class Piece(Protocol):
    """One token: its row in the table, or UNSEEN, and its spelling."""

    @property
    def id(self) -> int: ...

    @property
    def value(self) -> str: ...


class Tokens(NamedTuple):
    """Texts end to end. An id at or past the table's size stands for `unseen[id - size]`."""

    ids: NDArray[np.int64]
    lengths: NDArray[np.int64]
    unseen: list[str]


Split = Callable[[str], Sequence[Piece]]


class _Generation(dict[str, bytes]):
    """Packed ids of the words met since the cache was last full.

    It only grows, so reading needs no lock.
    """

    def __init__(self, split: Split, size: int, cased: bool) -> None:
        self.unseen: list[str] = []
        self.footprint = 0
        self._split, self._size, self._cased = split, size, cased
        self._unseen_ids: dict[str, int] = {}
        self._lock = threading.Lock()

    def __missing__(self, word: str) -> bytes:
        ids = array("q")
        with self._lock:
            for normal in normalize_words(word, self._cased):
                for piece in self._split(normal):
                    ids.append(id_ if (id_ := piece.id) != UNSEEN else self._unseen_id(piece.value))
            packed = self[word] = ids.tobytes()
            self.footprint += _ENTRY_BYTES + len(word) + len(packed)
        return packed

    def _unseen_id(self, unseen: str) -> int:
        if unseen not in self._unseen_ids:
            self._unseen_ids[unseen] = self._size + len(self.unseen)
            self.unseen.append(unseen)
            self.footprint += _ENTRY_BYTES + len(unseen)
        return self._unseen_ids[unseen]


class TokenCache:
    """Tokenises texts, calling `split` once for each normalised word that it has not met."""

    def __init__(
        self, split: Split, size: int, capacity: int = CACHE_BYTES, cased: bool = False
    ) -> None:
        self._split = split
        self._size = size
        self._capacity = capacity
        self._cased = cased
        self._generation = _Generation(split, size, cased)

    def tokenize(self, texts: list[str]) -> Tokens:
        generation = self._generation
        find, join = generation.__getitem__, b"".join
        packed = [join(map(find, text.split())) for text in texts]
        # Calls in flight keep the full generation alive until they end.
        if generation.footprint > self._capacity and generation is self._generation:
            self._generation = _Generation(self._split, self._size, self._cased)

        ids = np.frombuffer(bytearray().join(packed), np.int64)
        lengths = np.fromiter(map(len, packed), np.int64, len(packed)) // _ID_BYTES
        unseen = self._renumber_unseen(ids, generation) if generation.unseen else []
        return Tokens(ids, lengths, unseen)

    def _renumber_unseen(self, ids: NDArray[np.int64], generation: _Generation) -> list[str]:
        """Number this call's unseen words by first appearance, whatever the cache has held."""
        where = np.flatnonzero(ids >= self._size)
        local: dict[int, int] = {}
        ids[where] = [local.setdefault(id_, self._size + len(local)) for id_ in ids[where].tolist()]
        return [generation.unseen[id_ - self._size] for id_ in local]
