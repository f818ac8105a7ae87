"""Readers of word2vec's binary format and of fastText's `.bin`."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast.text.vectors.subwords import MAX_NGRAM, Subwords
from hmlgsn_fast.text.vectors.table_builder import (
    BLOCK_BYTES,
    MAX_WORD_BYTES,
    TableBuilder,
    check_header,
)

FASTTEXT_MAGIC = struct.pack("<i", 793712314)
_FASTTEXT_VERSIONS = (11, 12)
_SUPERVISED = 3
_END_OF_SENTENCE = b"</s>"


class _FieldReader:
    """Reads fields from a stream, and raises EOFError if it ends inside one."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._buffer = b""
        self._position = 0

    def exactly(self, count: int) -> bytes:
        while len(self._buffer) - self._position < count:
            self._refill()
        self._position += count
        return self._buffer[self._position - count : self._position]

    def until(self, terminator: bytes) -> bytes:
        while (end := self._buffer.find(terminator, self._position)) < 0:
            if len(self._buffer) - self._position > MAX_WORD_BYTES:
                raise ValueError(f"it is damaged: a word is over {MAX_WORD_BYTES:,} bytes long")
            self._refill()
        return self.exactly(end + 1 - self._position)[:-1]

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.exactly(struct.calcsize(layout)))

    def skip(self, count: int) -> None:
        for start in range(0, count, BLOCK_BYTES):
            self.exactly(min(BLOCK_BYTES, count - start))

    def at_end(self) -> bool:
        return not (self._buffer[self._position :] + self._stream.read(BLOCK_BYTES)).strip()

    def _refill(self) -> None:
        more = self._stream.read(BLOCK_BYTES)
        if not more:
            raise EOFError
        self._buffer, self._position = self._buffer[self._position :] + more, 0


def read_word2vec(stream: BinaryIO, builder: TableBuilder) -> None:
    """After the header, each word ends in a space, and its floats may end in a newline."""
    source = _FieldReader(stream)
    promised, dim = map(int, source.until(b"\n").split())
    check_header(promised, dim)
    for block in _blocks(promised, dim):
        words, rows = [], []
        try:
            for _ in block:
                words.append(source.until(b" ").lstrip(b"\r\n"))
                rows.append(source.exactly(4 * dim))
        except EOFError:
            found = builder.rows_read + len(rows)
            raise ValueError(f"{promised:,} rows promised, {found:,} found") from None
        if any(b"\0" in word for word in words):
            raise ValueError(f"it is damaged: its rows do not hold {dim} numbers each")
        builder.add(words, np.frombuffer(b"".join(rows), "<f4").reshape(-1, dim))
    if not source.at_end():
        raise ValueError(f"{promised:,} rows promised, and more found")


def read_fasttext(stream: BinaryIO, builder: TableBuilder) -> None:
    """Read the settings, the dictionary and the input matrix: words, then n-gram buckets."""
    source = _FieldReader(stream)
    try:
        _read_fasttext(source, builder)
    except EOFError:
        raise ValueError("this fastText model is cut short") from None


def _read_fasttext(source: _FieldReader, builder: TableBuilder) -> None:
    (version,) = source.unpack("<4xi")
    if version not in _FASTTEXT_VERSIONS:
        raise ValueError(f"it is in fastText's format {version}; only 11 and 12 are known")
    dim, model, buckets, shortest, longest = source.unpack("<i24x4i12x")
    if version == 11 and model == _SUPERVISED:  # these never used their n-gram settings
        longest = 0
    if buckets < 0 or not 0 <= longest <= MAX_NGRAM:
        raise ValueError(f"it claims {buckets:,} buckets of n-grams up to {longest:,} characters")
    words = _read_dictionary(source, dim)

    quantised, *shape = source.unpack("<?2q")
    if quantised:
        raise ValueError("it is a quantised fastText model (.ftz); use the .bin or .vec instead")
    if shape != [len(words) + buckets, dim]:
        raise ValueError(f"it is damaged: the matrix is not {len(words) + buckets:,} x {dim:,}")
    word_rows = _read_matrix(source, builder, len(words), dim)
    bucket_rows = _read_matrix(source, builder, buckets, dim)
    output_rows, output_dim = source.unpack("<x2q")
    source.skip(4 * output_rows * output_dim)  # unused, but a file cut here is still cut
    if not source.at_end():
        raise ValueError("it is damaged: bytes follow the end of the model")

    subwords = Subwords(bucket_rows, shortest, longest) if buckets and longest else None
    builder.subwords = subwords
    for block in _blocks(len(words), dim):
        block_words, rows = words[block.start : block.stop], word_rows[block]
        if subwords is not None:
            for word, row in zip(block_words, rows, strict=True):
                if word != _END_OF_SENTENCE:
                    total, count = subwords.total(word)
                    row[:] = (row + total) / (1 + count)
        builder.add(block_words, rows)


def _read_dictionary(source: _FieldReader, dim: int) -> list[bytes]:
    entries, word_count, pruned = source.unpack("<2i12xq")
    check_header(word_count, dim)
    if entries < word_count:
        raise ValueError(f"it is damaged: {word_count:,} words in {entries:,} entries")
    words = []
    for _ in range(entries):  # labels follow the words
        words.append(source.until(b"\0"))
        source.exactly(9)  # the entry's count and type
    source.skip(8 * pruned)
    return words[:word_count]


def _read_matrix(
    source: _FieldReader, builder: TableBuilder, count: int, dim: int
) -> NDArray[np.float32]:
    spool = builder.spool()
    for block in _blocks(count, dim):
        rows = np.frombuffer(source.exactly(4 * dim * len(block)), "<f4")
        if not np.isfinite(rows).all():
            raise ValueError("its matrix holds a NaN or an infinity")
        spool.append(rows)
    return spool.matrix(dim)


def _blocks(count: int, dim: int) -> Iterator[range]:
    step = BLOCK_BYTES // (4 * dim)
    return (range(start, min(start + step, count)) for start in range(0, count, step))
