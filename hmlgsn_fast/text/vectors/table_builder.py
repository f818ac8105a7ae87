"""Validates a reader's rows and collects them into a table."""

import mmap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.arrays import digest
from hmlgsn_fast.text.vectors.subwords import Subwords
from hmlgsn_fast.text.vectors.table import VectorTable
from hmlgsn_fast.text.vectors.vocabulary import MAX_WORDS, Vocabulary

MAX_DIM = 65_536
MAX_WORD_BYTES = 65_536
BLOCK_BYTES = 1 << 22
MAPPED_FROM_BYTES = 1 << 25

Block = tuple[Sequence[bytes], NDArray[np.float32]]  # words and their rows
Parsed = tuple[VectorTable, str]  # a file's table, and its anomalies


def check_header(words: int, dim: int) -> None:
    """Refuse a size that a header claims, if it is past the limits."""
    if not 0 < words <= MAX_WORDS:
        raise ValueError(f"it claims {words:,} words; expected 1 to {MAX_WORDS:,}")
    if not 0 < dim <= MAX_DIM:
        raise ValueError(f"it claims {dim:,} numbers a word; expected 1 to {MAX_DIM:,}")


def stacked(blocks: Iterable[NDArray[np.float32]]) -> NDArray[np.float32]:
    """The blocks' numbers in one flat array, which is a mapped temporary file if it is large.

    Memory thus follows what a file holds, never what it claims.
    """
    with SpooledTemporaryFile(MAPPED_FROM_BYTES) as file:
        for block in blocks:
            file.write(block.tobytes())
        is_large = file.tell() > MAPPED_FROM_BYTES
        file.seek(0)
        file.flush()
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
    return np.frombuffer(data, np.float32)


def build_table(blocks: Iterable[Block], subwords: Subwords | None = None) -> Parsed:
    """Return the table, and a description of its irregular words if it has any."""
    words, norms = _Words(), 0.0

    def kept_rows() -> Iterator[NDArray[np.float32]]:
        nonlocal norms
        first = 1
        for spellings, rows in blocks:
            if not (finite := np.isfinite(rows).all(axis=1)).all():
                word = excerpt(spellings[place := int(finite.argmin())])
                raise ValueError(f"row {first + place:,}, for {word}, holds a NaN or an infinity")
            kept = rows[list(map(words.add, spellings))]
            norms += float(np.linalg.norm(kept.astype(np.float64), axis=1).sum())
            first += len(rows)
            yield kept

    numbers = stacked(kept_rows())
    if not words.distinct:
        raise ValueError("it holds no vectors")
    vocabulary, rows = Vocabulary.of(words.distinct), numbers.reshape(len(words.distinct), -1)
    buckets = {"buckets": subwords.buckets} if subwords else {}
    sha256 = digest({**vocabulary.arrays(), "rows": rows, **buckets})
    return VectorTable(vocabulary, rows, subwords, norms / len(rows), sha256), words.anomalies()


class _Words:
    def __init__(self) -> None:
        self.distinct: dict[bytes, None] = {}
        self._anomalies: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, word: bytes) -> bool:
        """Tell whether the word is new."""
        if len(word) > MAX_WORD_BYTES:
            raise ValueError(f"the word {excerpt(word)} is over {MAX_WORD_BYTES:,} bytes long")
        try:
            if len(word.decode().split()) > 1:
                self._record_anomaly("words with a space, which no text will match", word)
        except UnicodeDecodeError:
            self._record_anomaly("words with invalid UTF-8, kept with escapes", word)
            word = word.decode(errors="backslashreplace").encode()
        if word in self.distinct:
            self._record_anomaly("repeated words, which keep their first vector", word)
            return False
        self.distinct[word] = None
        return True

    def anomalies(self) -> str:
        return "; ".join(
            f"{kind}: {count:,}, such as {self._examples[kind]}"
            for kind, count in self._anomalies.items()
        )

    def _record_anomaly(self, kind: str, word: bytes) -> None:
        self._anomalies[kind] += 1
        self._examples.setdefault(kind, excerpt(word))


def excerpt(word: bytes) -> str:
    """Quote a file's bytes for a message: short, and with control characters escaped."""
    return repr(word[:40].decode(errors="replace"))
