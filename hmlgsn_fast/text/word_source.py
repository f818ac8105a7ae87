"""Word vectors as a source of tokens: NLTK splits the words, and each finds its row."""

import functools
import hashlib
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.arrays import Files
from hmlgsn_fast.text.vectors.table import VectorTable

VECTORS_FILE = "lexicon-vectors.safetensors"
UNSEEN = -1

# The only runs of letters and digits that NLTK splits. Its patterns take a Turkish i for an i.
_FUSED_WORDS = frozenset(["cannot", "gimme", "gonna", "gotta", "lemme", "wanna"])
_TREEBANK_QUOTES = ("``", "''")
_LEAST_COSINE_TO_BASE = 0.5


class WordPiece(NamedTuple):
    id: int
    value: str


class WordSource:
    # For each row: 1 if it stands for text that is known, -1 if unknown, and 0 for neither.
    known = None  # None, since every row is a known word
    cased = False  # for pickles from before the attribute

    def __init__(self, vectors: VectorTable, stem: bool, cased: bool) -> None:
        self._vectors = vectors
        self._stem = stem
        self.cased = cased  # whether `split` takes words in the case that they were typed in
        self.table = vectors.rows
        self.mean_norm = vectors.mean_norm
        self.knows_every_word = vectors.subwords is not None
        self.identity = f"{vectors.sha256.hex()} stem={stem}" + " cased" * cased

    def split(self, word: str) -> list[int | str]:
        """Each token's row, or its spelling if it has none."""
        return [value if row == UNSEEN else row for row, value in self._found(word)]

    def pieces(self, word: str) -> list[str]:
        return [piece.value for piece in self._found(word)]

    def unseen_row(self, word: str) -> NDArray[np.float32]:
        """Use fastText's n-grams or, failing them, a direction drawn from the word's hash.

        One vector for all unseen words would make any two of them mean the same.
        """
        row = self._vectors.from_subwords(word)
        if row is not None:
            return row
        return hashed_direction(word, self.table.shape[1], self.mean_norm)

    def to_stored(self) -> tuple[dict[str, object], Files]:
        description = {"kind": "words", "stem": self._stem, "cased": self.cased}
        return description, {VECTORS_FILE: self._vectors.arrays()}

    def _found(self, word: str) -> Iterator[WordPiece]:
        return map(self._find_by_stem if self._stem else self._find, treebank_tokens(word))

    def _find(self, token: str) -> WordPiece:
        for spelling in _spellings(token):
            row = self._vectors.vocabulary.find(spelling)
            if row is not None:
                return WordPiece(row, token if spelling == token else token.lower())
        return WordPiece(UNSEEN, token.lower())

    def _find_by_stem(self, token: str) -> WordPiece:
        """Take the vector of the token's base form, where the vectors agree that it is one.

        A Porter stem is often no word ("danc", "happi") or another word ("was" gives "wa"). So the
        spellings that share the stem are tried, and the one nearest to the token is taken.
        """
        stem = _stemmer()(token)
        spellings = (stem, stem + "e", stem.removesuffix("i") + "y")
        bases = [self._find(spelling) for spelling in spellings if _stemmer()(spelling) == stem]
        bases = [base for base in bases if base.id != UNSEEN]
        own = self._find(token)
        if own.id == UNSEEN:
            return bases[0] if bases else WordPiece(UNSEEN, stem)
        # In a cased table, "us" is no base form of "US".
        bases = [own if base.value == token.lower() else base for base in bases]
        nearest = max(bases, key=lambda base: self._cosine(base, own), default=own)
        return nearest if self._cosine(nearest, own) >= _LEAST_COSINE_TO_BASE else own

    def _cosine(self, a: WordPiece, b: WordPiece) -> float:
        u, v = self.table[[a.id, b.id]].astype(np.float64)
        return float(u @ v / (np.linalg.norm(u) * np.linalg.norm(v) or 1))


def hashed_direction(word: str, dim: int, length: float) -> NDArray[np.float32]:
    direction = np.frombuffer(hashlib.shake_128(word.encode()).digest(dim), np.uint8) - 127.5
    length = min(length, float(np.finfo(np.float32).max))
    return (direction * (length / np.linalg.norm(direction))).astype(np.float32)


def treebank_tokens(word: str) -> list[str]:
    """Tokenise one word with NLTK, as if it ended a sentence.

    NLTK splits off only a text's last full stop, and leaves the others to a sentence splitter that
    needs downloaded data. Word by word, every closing full stop is split off.
    """
    if (
        word.isalnum()
        and word.casefold().replace("\u0131", "i").replace("\u0307", "") not in _FUSED_WORDS
    ):
        return [word]
    return _tokenizer()(f" {word} ")


def _spellings(token: str) -> Iterator[str]:
    """Yield the ways in which a vector file may spell a normalised token, best first."""
    yield token
    if token != token.lower():
        yield (token := token.lower())
    if token in _TREEBANK_QUOTES:
        yield '"'
    yield token.capitalize()
    yield token.upper()
    if not token.isascii():
        yield unicodedata.normalize("NFD", token)


# NLTK takes a second or more to import, so it waits until a word needs it.
@functools.cache
def _tokenizer() -> Callable[[str], list[str]]:
    from nltk.tokenize import NLTKWordTokenizer

    tokenize: Callable[[str], list[str]] = NLTKWordTokenizer().tokenize
    return tokenize


@functools.cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem import PorterStemmer

    stem: Callable[[str], str] = PorterStemmer().stem
    return stem
