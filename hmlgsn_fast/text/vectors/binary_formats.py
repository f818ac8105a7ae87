"""Readers of word2vec's binary format and of fastText's `.bin`."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast.text.vectors.subwords import MAX_NGRAM, Subwords
from hmlgsn_fast.text.vectors.table_builder import (
    BLOCK_BYTES,
    MAX_WORD_BYTES,
    Block,
    check_header,
    stacked,
)

FASTTEXT_MAGIC = struct.pack("<i", 793712314)
_FASTTEXT_VERSIONS = (11, 12)
_SUPERVISED = 3
_END_OF_SENTENCE = b"</s>"


def read_word2vec(stream: BinaryIO) -> Iterator[Block]:
    """After the header, each word ends in a space, and its floats may end in a newline."""
    promised, dim = map(int, _until(stream, b"\n").split())
    check_header(promised, dim)
    for block in _blocks(promised, dim):
        words, rows = [], []
        for found in block:
            try:
                words.append(_until(stream, b" ").lstrip(b"\r\n"))
                rows.append(_exactly(stream, 4 * dim))
            except EOFError:
                raise ValueError(f"{promised:,} rows promised, {found:,} found") from None
        if any(b"\0" in word for word in words):
            raise ValueError(f"it is damaged: its rows do not hold {dim} numbers each")
        yield words, np.frombuffer(b"".join(rows), "<f4").reshape(-1, dim)
    if stream.read(BLOCK_BYTES).strip():
        raise ValueError(f"{promised:,} rows promised, and more found")


def read_fasttext(stream: BinaryIO) -> tuple[Iterator[Block], Subwords | None]:
    """Read the settings, the dictionary and the input matrix: words, then n-gram buckets."""
    (version,) = _unpack(stream, "<4xi")
    if version not in _FASTTEXT_VERSIONS:
        raise ValueError(f"it is in fastText's format {version}; only 11 and 12 are known")
    dim, model, buckets, shortest, longest = _unpack(stream, "<i24x4i12x")
    if version == 11 and model == _SUPERVISED:  # these never used their n-gram settings
        longest = 0
    if buckets < 0 or not 0 <= longest <= MAX_NGRAM:
        raise ValueError(f"it claims {buckets:,} buckets of n-grams up to {longest:,} characters")
    words = _read_dictionary(stream, dim)

    quantised, *shape = _unpack(stream, "<?2q")
    if quantised:
        raise ValueError("it is a quantised fastText model (.ftz); use the .bin or .vec instead")
    if shape != [len(words) + buckets, dim]:
        raise ValueError(f"it is damaged: the matrix is not {len(words) + buckets:,} x {dim:,}")
    word_rows = stacked(_read_matrix(stream, len(words), dim)).reshape(-1, dim)
    bucket_rows = stacked(_read_matrix(stream, buckets, dim)).reshape(-1, dim)
    output_rows, output_dim = _unpack(stream, "<x2q")
    _skip(stream, 4 * output_rows * output_dim)  # unused, but a file cut here is still cut
    if stream.read(BLOCK_BYTES).strip():
        raise ValueError("it is damaged: bytes follow the end of the model")
    subwords = Subwords(bucket_rows, shortest, longest) if buckets and longest else None

    def averaged(block: range) -> Block:
        block_words, rows = words[block.start : block.stop], word_rows[block]
        for word, row in zip(block_words, rows, strict=True):
            if subwords and word != _END_OF_SENTENCE:
                total, count = subwords.total(word)
                row[:] = (row + total) / (1 + count)
        return block_words, rows

    return map(averaged, _blocks(len(words), dim)), subwords


def _read_dictionary(stream: BinaryIO, dim: int) -> list[bytes]:
    entries, word_count, pruned = _unpack(stream, "<2i12xq")
    check_header(word_count, dim)
    if entries < word_count:
        raise ValueError(f"it is damaged: {word_count:,} words in {entries:,} entries")
    words = []
    for _ in range(entries):  # labels follow the words
        words.append(_until(stream, b"\0"))
        _exactly(stream, 9)  # the entry's count and type
    _skip(stream, 8 * pruned)
    return words[:word_count]


def _read_matrix(stream: BinaryIO, count: int, dim: int) -> Iterator[NDArray[np.float32]]:
    for block in _blocks(count, dim):
        rows = np.frombuffer(_exactly(stream, 4 * dim * len(block)), "<f4")
        if not np.isfinite(rows).all():
            raise ValueError("its matrix holds a NaN or an infinity")
        yield rows


def _blocks(count: int, dim: int) -> Iterator[range]:
    step = BLOCK_BYTES // (4 * dim)
    return (range(start, min(start + step, count)) for start in range(0, count, step))


def _exactly(stream: BinaryIO, count: int) -> bytes:
    if len(data := stream.read(count)) < count:
        raise EOFError("it is cut short")
    return data


def _until(stream: BinaryIO, terminator: bytes) -> bytes:
    word = b"".join(islice(iter(lambda: _exactly(stream, 1), terminator), MAX_WORD_BYTES + 1))
    if len(word) > MAX_WORD_BYTES:
        raise ValueError(f"it is damaged: a word is over {MAX_WORD_BYTES:,} bytes long")
    return word


def _unpack(stream: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, _exactly(stream, struct.calcsize(layout)))


def _skip(stream: BinaryIO, count: int) -> None:
    for start in range(0, count, BLOCK_BYTES):
        _exactly(stream, min(BLOCK_BYTES, count - start))
