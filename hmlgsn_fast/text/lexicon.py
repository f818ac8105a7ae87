"""A tokeniser with its table of vectors: all that a model knows about text."""

import hashlib
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmlgsn_fast._support.arrays import Files, digest
from hmlgsn_fast._support.lazy import lazy
from hmlgsn_fast.text.cuts import MAX_TEXT_CHARACTERS, MAX_TEXT_TOKENS, ignoring_cuts, report_cuts
from hmlgsn_fast.text.default_source import CHECKSUMS, DefaultSource, default_source
from hmlgsn_fast.text.normalize import checked_texts, normalize_words
from hmlgsn_fast.text.scripts import HashedScripts
from hmlgsn_fast.text.token_cache import Generation, Notes, TokenCache, Tokens
from hmlgsn_fast.text.tuning import Tuning
from hmlgsn_fast.text.vectors.table import VectorTable, WordVectors
from hmlgsn_fast.text.word_source import VECTORS_FILE, WordSource

__all__ = ["Lexicon", "Tokens"]

TUNING_FILE = "lexicon-tuning.safetensors"
_FLOAT32 = np.finfo(np.float32)


# Where tokens and their vectors come from.
Source = DefaultSource | HashedScripts | WordSource


class Lexicon:
    """Turns texts into token ids, and ids into vectors. Immutable, thread-safe and picklable."""

    _has_warned_of_script = False

    def __init__(self, source: Source, scale: float = 1.0, tuning: Tuning | None = None) -> None:
        self.size: int = source.table.shape[0]
        self.dim: int = source.table.shape[1]
        self._source = source
        self._scale = scale
        self._tuning = tuning
        self._cache = TokenCache(source.split, self.size, cased=source.cased)

    @lazy
    def fingerprint(self) -> str:
        """A checksum of the tokens and vectors, which saving and loading keep."""
        tuned = b"" if self._tuning is None else digest(self._tuning.arrays())
        return hashlib.sha256(
            f"{self._source.identity} {self._scale!r}".encode() + tuned
        ).hexdigest()

    @lazy
    def untuned(self) -> "Lexicon":
        """The vectors as they were before any training."""
        return Lexicon(self._source, self._scale)

    @property
    def hashes_scripts(self) -> bool:
        return isinstance(self._source, HashedScripts)

    @classmethod
    def default(cls, *, mean_norm: float | None = None) -> Self:
        """WordLlama's table and tokeniser. `mean_norm` rescales the table."""
        source = HashedScripts(default_source())
        return cls(source, _scale_to(mean_norm, source))

    @classmethod
    def from_vectors(
        cls,
        vectors: WordVectors,
        *,
        stem: bool = False,
        cased: bool = True,
        mean_norm: float | None = None,
    ) -> Self:
        """Word vectors with NLTK's tokeniser. `mean_norm` rescales the table."""
        source = WordSource(vectors._table, stem, cased)
        return cls(source, _scale_to(mean_norm, source))

    def tokenize(self, texts: Iterable[str]) -> Tokens:
        texts, generation = checked_texts(texts), self.generation()
        runs = [tokens for _, tokens in self._runs(texts, lambda: generation)]
        ids, lengths, _ = zip(*runs or [generation.run([], 0)[0]], strict=True)
        return generation.with_unseen(Tokens(np.concatenate(ids), np.concatenate(lengths), []))

    def runs(self, texts: list[str]) -> Iterator[Tokens]:
        """As `tokenize`, a bounded number of texts and tokens at a time."""
        return (words.with_unseen(tokens) for words, tokens in self._runs(texts, self.generation))

    def generation(self) -> Generation:
        """The cache of words to use for the next run of texts."""
        return self._cache.generation()

    def warn_of_unknown(self, notes: Notes) -> None:
        _, _, has_unknown_text, not_ascii = notes
        if not_ascii and not self._has_warned_of_script:
            self._warn_of_unknown_script(not_ascii)
        if has_unknown_text and not self._source.knows_every_word:
            # One wording, so that Python shows it once however long the stream of texts.
            warnings.warn(
                "some texts have no word that the word vectors know; their scores only tell "
                "whether the words are the same",
                stacklevel=3,
            )

    def coverage(self, ids: NDArray[np.int64]) -> float:
        """The share of these tokens that the table knows."""
        known = self._known(ids)
        return float((known[known != 0] > 0).mean()) if known.any() else 1.0

    def knows(self, word: str) -> bool:
        """Whether the table knows every token of a normalised word."""
        ids = [self.size if isinstance(token, str) else token for token in self._source.split(word)]
        return bool((self._known(np.array(ids, np.int64)) >= 0).all())

    @ignoring_cuts()
    def is_understood(self, texts: list[str]) -> NDArray[np.bool_]:
        """Whether each text has tokens, is within the limits, and is not mostly unknown."""
        understood, done = np.array([len(text) <= MAX_TEXT_CHARACTERS for text in texts], bool), 0
        for tokens in self.runs(texts):
            lengths = tokens.lengths
            is_whole = (lengths > 0) & (lengths < MAX_TEXT_TOKENS)
            understood[done : done + len(lengths)] &= is_whole & ~self._is_mostly_unknown(tokens)
            done += len(lengths)
        return understood

    def pieces(self, text: str) -> list[str]:
        """Return the spelling of each token that `tokenize` gives for one text."""
        (text,) = checked_texts([text])
        words = normalize_words(text[:MAX_TEXT_CHARACTERS], self._source.cased)
        return [piece for word in words for piece in self._source.pieces(word)][:MAX_TEXT_TOKENS]

    def rows(self, ids: ArrayLike) -> NDArray[np.float32]:
        """Return a fresh [n, dim] array of the vectors of ids below `size`."""
        ids = np.asarray(ids, np.int64)
        rows = self._base_rows(ids)
        if self._tuning is not None:
            self._tuning.add_to(rows, ids)
        return rows

    def lookup(self, tokens: Tokens) -> NDArray[np.float32]:
        """Return the [N, dim] vectors of all the tokens, unseen ones too."""
        if not tokens.unseen:
            return self.rows(tokens.ids)
        unseen = tokens.ids >= self.size
        rows = self.rows(np.where(unseen, 0, tokens.ids))
        used, which = np.unique(tokens.ids[unseen] - self.size, return_inverse=True)
        made = np.array([self._source.unseen_row(tokens.unseen[i]) for i in used], np.float32)
        rows[unseen] = made.reshape(-1, self.dim)[which] * np.float32(self._scale)
        return rows

    @ignoring_cuts()
    def means(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Each text's mean word vector; zeros if it has no words. Encoding reports any cuts."""
        means, done = np.zeros((len(texts), self.dim), np.float32), 0
        for tokens in self.runs(list(texts)):
            lengths, rows = tokens.lengths, np.flatnonzero(tokens.lengths)
            sums = np.add.reduceat(self.lookup(tokens), (lengths.cumsum() - lengths)[rows])
            means[done + rows] = sums / lengths[rows, None]
            done += len(lengths)
        return means

    def with_rows(self, ids: ArrayLike, rows: ArrayLike) -> Self:
        """Return a lexicon in which these ids have these vectors, rounded as they will be saved."""
        ids, rows = np.asarray(ids, np.int64), np.asarray(rows, np.float32)
        if ids.ndim != 1 or rows.shape != (len(ids), self.dim):
            raise ValueError(f"rows has shape {rows.shape}; expected {(ids.size, self.dim)}")
        if len(np.unique(ids)) < len(ids) or not ((ids >= 0) & (ids < self.size)).all():
            raise ValueError(f"ids must be distinct, and from 0 to {self.size - 1}")
        if not np.isfinite(rows).all():
            raise ValueError("the tuned vectors hold a NaN or an infinity")
        if not len(ids):
            return self
        tuning = Tuning.quantised(ids, rows - self._base_rows(ids))
        if self._tuning is not None:
            tuning = tuning.over(self._tuning)
        return type(self)(self._source, self._scale, tuning)

    def to_stored(self) -> tuple[dict[str, Any], Files]:
        """Return a description in JSON values, and the arrays of each file."""
        description, files = self._source.to_stored()
        if self._tuning is not None:
            files[TUNING_FILE] = self._tuning.arrays()
        sizes = {"size": self.size, "dim": self.dim, "scale": self._scale}
        return {**description, **sizes, "tuned": self._tuning is not None}, files

    @classmethod
    def from_stored(cls, description: Mapping[str, Any], files: Files) -> Self:
        try:
            source = _stored_source(description, files)
            size, dim = source.table.shape
            if (size, dim) != (description["size"], description["dim"]):
                raise ValueError(f"the table is {size} x {dim}, which is not the size described")
            scale = float(description["scale"])
            if not float(_FLOAT32.tiny) <= scale <= float(_FLOAT32.max):
                raise ValueError(f"the scale is {scale}, which is outside float32's range")
            tuned = description["tuned"]
            tuning = Tuning.from_arrays(files[TUNING_FILE], size, dim) if tuned else None
        except KeyError as error:
            raise ValueError(f"the model's vectors lack {error}") from error
        except (TypeError, ValueError) as error:
            raise ValueError(f"the model's vectors cannot be used: {error}") from error
        return cls(source, scale, tuning)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_stored, self.to_stored()

    def _runs(
        self, texts: list[str], cache: Callable[[], Generation]
    ) -> Iterator[tuple[Generation, Tokens]]:
        done = cut = 0
        while done < len(texts):
            tokens, notes = (generation := cache()).run(texts, done)
            self.warn_of_unknown(notes)
            done, cut = done + notes[0], cut + notes[1]
            yield generation, tokens
        report_cuts(cut, done)

    def _base_rows(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        rows = self._source.table[ids].astype(np.float32, copy=False)
        rows *= np.float32(self._scale)
        return rows

    def _known(self, ids: NDArray[np.int64]) -> NDArray[np.int8]:
        """For each token: 1 if it stands for text that is known, -1 if unknown, else 0."""
        known = self._source.known
        in_table = 1 if known is None else known.take(ids, mode="clip")
        return np.where(ids < self.size, in_table, -1).astype(np.int8)

    def _is_mostly_unknown(self, tokens: Tokens) -> NDArray[np.bool_]:
        owners = np.arange(len(tokens.lengths)).repeat(tokens.lengths)
        return np.bincount(owners, self._known(tokens.ids), len(tokens.lengths)) < 0

    def _warn_of_unknown_script(self, texts: list[str]) -> None:
        if self._source.known is None:
            return
        tokens, _ = self.generation().run(texts, 0)  # they came from one run
        if self._is_mostly_unknown(tokens).any():
            self._has_warned_of_script = True
            warnings.warn(
                "some texts are mostly in a script, or in symbols, that the model's vectors do not "
                "know, so their scores do not follow their meaning; for another language, train a "
                "model on its word vectors (--vectors)",
                stacklevel=3,
            )


def _scale_to(mean_norm: float | None, source: Source) -> float:
    if mean_norm is None:
        return 1.0
    if not 0 < mean_norm < math.inf:
        raise ValueError(f"mean_norm is {mean_norm}; expected a positive number")
    if source.mean_norm == 0:
        raise ValueError("the word vectors are all zero, so they cannot be rescaled")
    return mean_norm / source.mean_norm


def _stored_source(description: Mapping[str, Any], files: Files) -> Source:
    if description["kind"] == "words":
        table = VectorTable.from_arrays(files[VECTORS_FILE])
        return WordSource(table, bool(description["stem"]), bool(description.get("cased")))
    if description["kind"] != "wordllama":
        raise ValueError(f"they are of the unknown kind {description['kind']!r}")
    if description["sha256"] != CHECKSUMS:
        raise ValueError("their checksums are not those of this version's default table")
    # A model keeps the tokens that it was trained on.
    is_hashed = description.get("hashed_scripts")
    return HashedScripts(default_source()) if is_hashed else default_source()
