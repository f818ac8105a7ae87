"""A bounded cache from each word, as it was typed, to its token ids.

Native code splits texts and finds their words, and calls Python only for new ones. This is exact
because no tokeniser here looks across a space. Nothing takes a lock, so a fork leaves none held.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.threads import thread_count
from hmlgsn_fast.text.cuts import MAX_TEXT_CHARACTERS, MAX_TEXT_TOKENS
from hmlgsn_fast.text.native import engine
from hmlgsn_fast.text.normalize import normalize_words

CACHE_BYTES = 16 << 20

# From a normalised word to each of its tokens' rows, or to its spelling if it has none.
Split = Callable[[str], Sequence[int | str]]

# Of a run of texts: how many it has, how many were cut, whether any has only unseen words, and
# those that are not ASCII.
Notes = tuple[int, int, bool, list[str]]


class Tokens(NamedTuple):
    """Texts end to end. An id at or past the table's size stands for `unseen[id - size]`."""

    ids: NDArray[np.int64]
    lengths: NDArray[np.int64]
    unseen: list[str]


class Generation:
    """The words met since the cache was last full. An unseen word's id holds for one generation."""

    def __init__(self, split: Split, size: int, capacity: int, cased: bool) -> None:
        self.native = engine.Tokenizer(MAX_TEXT_CHARACTERS, MAX_TEXT_TOKENS, size, capacity)
        self.unseen: dict[int, str] = {}
        self._split, self._size, self._cased = split, size, cased
        self._unseen_ids: dict[str, int] = {}
        self._next_id = count(size)

    def split(self, words: list[str]) -> list[Sequence[int | str]]:
        """The tokens of words that the native cache lacks."""
        split, cased = self._split, self._cased
        return [
            split(word if cased else word.lower())  # all that normalising does to such a word
            if word.isascii() and word.isprintable()
            else [token for normal in normalize_words(word, cased) for token in split(normal)]
            for word in words
        ]

    def run(self, texts: list[str], start: int) -> tuple[Tokens, Notes]:
        """A bounded number of the texts from `start` on, with this generation's ids."""
        ids, lengths, notes = self.native.tokenize(self, texts, start, thread_count())
        return Tokens(ids, lengths, []), notes

    def with_unseen(self, tokens: Tokens) -> Tokens:
        """Numbers their unseen words by first appearance, whatever the cache has held."""
        if not self.unseen:
            return tokens
        ids, size = tokens.ids, self._size
        where = np.flatnonzero(ids >= size)
        local: dict[int, int] = {}
        ids[where] = [local.setdefault(id_, size + len(local)) for id_ in ids[where].tolist()]
        return Tokens(ids, tokens.lengths, [self.unseen[id_] for id_ in local])

    def unseen_id(self, word: str) -> int:
        if word not in self._unseen_ids:
            self.unseen[id_ := next(self._next_id)] = word
            self._unseen_ids.setdefault(word, id_)  # another thread may have come first
        return self._unseen_ids[word]


class TokenCache:
    """Calls `split` once for each normalised word that it has not met."""

    def __init__(
        self, split: Split, size: int, capacity: int = CACHE_BYTES, cased: bool = False
    ) -> None:
        self._arguments = split, size, capacity, cased
        self._generation = Generation(*self._arguments)

    def generation(self) -> Generation:
        """The current one, unless that is full. Calls in flight keep theirs until they end."""
        if self._generation.native.is_full():
            self._generation = Generation(*self._arguments)
        return self._generation
