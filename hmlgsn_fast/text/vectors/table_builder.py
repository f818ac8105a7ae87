"""Validates a reader's rows and collects them into a table."""

import mmap
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO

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


def check_header(words: int, dim: int) -> None:
    """Refuse a size that a header claims, if it is past the limits."""
    if not 0 < words <= MAX_WORDS:
        raise ValueError(f"it claims {words:,} words; expected 1 to {MAX_WORDS:,}")
    if not 0 < dim <= MAX_DIM:
        raise ValueError(f"it claims {dim:,} numbers a word; expected 1 to {MAX_DIM:,}")


class Spool:
    """A float32 matrix that grows as rows arrive, and moves to a temporary file once it is large.

    Memory thus follows what a file holds, never what it claims.
    """

    def __init__(self, files: ExitStack) -> None:
        self._files = files
        self._memory = bytearray()
        self._file: IO[bytes] | None = None

    def append(self, rows: NDArray[np.float32]) -> None:
        self._memory += rows.tobytes()
        if self._file is None and len(self._memory) >= MAPPED_FROM_BYTES:
            self._file = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        if self._file is not None:
            self._file.write(self._memory)
            self._memory.clear()

    def matrix(self, dim: int) -> NDArray[np.float32]:
        data: bytearray | mmap.mmap = self._memory
        if self._file is not None:
            self._file.flush()
            data = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(data, np.float32).reshape(-1, dim)


class TableBuilder:
    def __init__(self, files: ExitStack) -> None:
        self._files = files
        self._rows = self.spool()
        self._words: dict[bytes, None] = {}
        self._dim = 0
        self._norms = 0.0
        self._anomalies: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self.rows_read = 0
        self.subwords: Subwords | None = None

    def spool(self) -> Spool:
        return Spool(self._files)

    def add(self, words: Sequence[bytes], rows: NDArray[np.float32]) -> None:
        finite = np.isfinite(rows).all(axis=1)
        if not finite.all():
            place = int(finite.argmin())
            raise ValueError(
                f"row {self.rows_read + place + 1:,}, for {excerpt(words[place])}, holds a NaN "
                "or an infinity"
            )
        kept = rows[[self._add_word(word) for word in words]]
        self._rows.append(kept)
        self._norms += float(np.linalg.norm(kept.astype(np.float64), axis=1).sum())
        self._dim = rows.shape[1]
        self.rows_read += len(words)

    def table(self) -> VectorTable:
        if not self._words:
            raise ValueError("it holds no vectors")
        vocabulary, rows = Vocabulary.of(self._words), self._rows.matrix(self._dim)
        content = {**vocabulary.arrays(), "rows": rows}
        if self.subwords is not None:
            content["buckets"] = self.subwords.buckets
        return VectorTable(
            vocabulary, rows, self.subwords, self._norms / len(rows), digest(content)
        )

    def anomalies(self) -> str:
        """Describe the irregular words, or return "" if there were none."""
        return "; ".join(
            f"{kind}: {count:,}, such as {self._examples[kind]}"
            for kind, count in self._anomalies.items()
        )

    def _add_word(self, word: bytes) -> bool:
        if len(word) > MAX_WORD_BYTES:
            raise ValueError(f"the word {excerpt(word)} is over {MAX_WORD_BYTES:,} bytes long")
        try:
            if len(word.decode().split()) > 1:
                self._record_anomaly("words with a space, which no text will match", word)
        except UnicodeDecodeError:
            self._record_anomaly("words with invalid UTF-8, kept with escapes", word)
            word = word.decode(errors="backslashreplace").encode()
        if word in self._words:
            self._record_anomaly("repeated words, which keep their first vector", word)
            return False
        self._words[word] = None
        return True

    def _record_anomaly(self, kind: str, word: bytes) -> None:
        self._anomalies[kind] += 1
        self._examples.setdefault(kind, excerpt(word))


def excerpt(word: bytes) -> str:
    """Quote a file's bytes for a message: short, and with control characters escaped."""
    return repr(word[:40].decode(errors="replace"))
