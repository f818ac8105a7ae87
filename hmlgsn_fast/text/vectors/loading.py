"""Opens a file of word vectors, detecting its format from the content."""

import codecs
import re
import warnings
from pathlib import Path
from typing import BinaryIO

from hmlgsn_fast._support.decoding import decode
from hmlgsn_fast._support.files import StrPath, as_path
from hmlgsn_fast._support.streams import check_format, open_bytes, peek
from hmlgsn_fast.text.vectors.binary_formats import FASTTEXT_MAGIC, read_fasttext, read_word2vec
from hmlgsn_fast.text.vectors.cache import cached
from hmlgsn_fast.text.vectors.table import WordVectors
from hmlgsn_fast.text.vectors.table_builder import Parsed, build_table
from hmlgsn_fast.text.vectors.text_format import MAX_LINE_BYTES, header_of, numbers_in, read_text

_HEAD_BYTES = 1 << 16
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def load_vectors(path: StrPath) -> WordVectors:
    """Read fastText (`.vec`, `.bin`), word2vec (text, binary) or GloVe vectors, gzipped or not.

    A large file is parsed once into a cache, and memory-mapped from then on.

    Raises:
        ValueError: the file is damaged, or holds something else.
    """
    path = as_path(path)
    table, anomalies = cached(path, _parse) if path.is_file() else _parse(path)
    if anomalies:
        warnings.warn(f"{path}: {anomalies}", stacklevel=2)
    return WordVectors(table)


def _parse(path: Path) -> Parsed:
    with open_bytes(path) as stream:
        try:
            return _read(stream)
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path}: {error}") from None


def _read(stream: BinaryIO) -> Parsed:
    head, stream = peek(stream, _HEAD_BYTES)
    if head.startswith(codecs.BOM_UTF8):
        head = head.removeprefix(stream.read(len(codecs.BOM_UTF8)))
    if head.startswith(FASTTEXT_MAGIC):
        return build_table(*read_fasttext(stream))
    check_format(head, "vectors")
    first, _, body = head.partition(b"\n")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\r" in first.strip():
        # An editor or a shell has put it into UTF-16, or given it lone CR line ends.
        return build_table(read_text(map(str.encode, decode(stream, None, "the vector file"))))
    if (header := header_of(first)) and _is_binary(body, dim=header[1]):
        return build_table(read_word2vec(stream))
    # Bytes as they are, since real files hold words that are not valid UTF-8.
    return build_table(read_text(iter(lambda: stream.readline(MAX_LINE_BYTES + 1), b"")))


def _is_binary(body: bytes, dim: int) -> bool:
    """Tell word2vec's two forms apart by what follows the header."""
    lines = body.lstrip().split(b"\n", 5)[:5]
    if all(numbers_in(line) >= dim for line in lines if line.strip()):
        return False
    # Either binary, or text with an error that the text reader will name.
    first_row = body.partition(b" ")[2][: 4 * dim]
    return bool(_CONTROL_BYTES.search(body)) or not all(map(_could_be_text, first_row.split(b"\n")))


def _could_be_text(line: bytes) -> bool:
    return line.isascii() or numbers_in(line) > 0
