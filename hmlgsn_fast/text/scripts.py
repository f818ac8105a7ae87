"""Scripts that the default table has no pieces for.

Its tokeniser spells them in bytes and single letters, which all texts of one script share. Here a
run of such letters becomes its n-grams, each with a direction drawn from its hash. So two texts are
as near as their spellings are.
"""

import functools
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.arrays import Files
from hmlgsn_fast.text.default_source import DefaultSource
from hmlgsn_fast.text.normalize import normalize_words
from hmlgsn_fast.text.word_source import hashed_direction

Token = TypeVar("Token")

# Letters in an n-gram. A wide one, as in Chinese, Japanese and Korean, is a syllable or more.
SIZES, WIDE_SIZES = (3,), (1, 2)

_WORD_START = "\u2581"
_SCRIPTS_WITH_PIECES = ("LATIN", "CYRILLIC", "MODIFIER")
# Over the results of `_kind`. A Greek letter by itself is a symbol in English, and has a piece.
# The script's own punctuation is dropped: its bytes would be common to all its sentences.
_RUN = re.compile(r"(?P<letters>(?:L|G(?=m?[GL]))[GLm]*)p*")


class HashedScripts:
    """The default source, but for runs of letters in the scripts that it lacks."""

    cased = DefaultSource.cased
    knows_every_word = DefaultSource.knows_every_word
    # Saved vectors hold this, and all other texts have the plain source's vectors.
    identity = DefaultSource.identity

    def __init__(self, plain: DefaultSource) -> None:
        self._plain = plain
        self.table = plain.table

    @property
    def mean_norm(self) -> float:
        return self._plain.mean_norm

    @property
    def known(self) -> NDArray[np.int8]:
        return self._plain.known

    def split(self, word: str) -> Sequence[int | str]:
        """Each token's row, or its n-gram."""
        return _tokens(word, self._plain.split)

    def pieces(self, word: str) -> Sequence[str]:
        first, *others = _tokens(word, self._plain.pieces)
        return [_WORD_START + first.removeprefix(_WORD_START), *others]

    def unseen_row(self, word: str) -> NDArray[np.float32]:
        return hashed_direction(word, self.table.shape[1], self.mean_norm)

    def to_stored(self) -> tuple[dict[str, object], Files]:
        description, files = self._plain.to_stored()
        return {**description, "hashed_scripts": True}, files


def has_lacking_script(text: str) -> bool:
    """Whether hashing changes any of its tokens."""
    return not text.isascii() and any(map(_runs, normalize_words(text)))


def _tokens(word: str, plain: Callable[[str], list[Token]]) -> Sequence[Token | str]:
    if word.isascii():
        return plain(word)
    tokens: list[Token | str] = []
    done = 0
    for run in _runs(word):
        if run.start() > done:
            tokens += plain(word[done : run.start()])
        tokens += _ngrams(word[run.start() : run.end("letters")])
        done = run.end()
    return tokens + plain(word[done:]) if done < len(word) else tokens


def _runs(word: str) -> list[re.Match[str]]:
    return list(_RUN.finditer("".join(map(_kind, word))))


@functools.lru_cache(1 << 14)
def _kind(character: str) -> str:
    """L for a letter that the table lacks, G for a Greek one, m for a mark, p for punctuation."""
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if character.isascii() or name.startswith(_SCRIPTS_WITH_PIECES):
        return " "
    if category[0] == "L" or category == "Nd":
        return "G" if name.startswith("GREEK") else "L"
    return {"M": "m", "P": "p"}.get(category[0], " ")


def _ngrams(run: str) -> list[str]:
    sizes = WIDE_SIZES if unicodedata.east_asian_width(run[0]) == "W" else SIZES
    places = ((start, start + size) for start in range(len(run)) for size in sizes)
    return [run[start:end] for start, end in places if end <= len(run)] or [run]
