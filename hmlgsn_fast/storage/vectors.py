"""Sentence vectors saved by `hmlgsn encode`.

The file is a float32 .npy array, followed by one line of JSON that NumPy ignores. That line ties
the rows to the model and the texts that they came from.
"""

import hashlib
import json
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from hmlgsn_fast._support.files import StrPath, as_path, atomic_file
from hmlgsn_fast.storage.manifest import check_version

FORMAT_VERSION = 2
MAX_TRAILER_BYTES = 1 << 16
_DTYPE = np.dtype("<f4")

Block = tuple[Sequence[str], NDArray[np.float32]]


class Origin(NamedTuple):
    """How a file's vectors were made."""

    model: str  # its fingerprint
    hashed_scripts: bool = False  # which the fingerprint leaves out
    normalized: bool = False


def save_vectors(path: StrPath, blocks: Iterable[Block], *, width: int, origin: Origin) -> None:
    """Stream blocks of texts and their vectors to `path`."""
    rows, digest = 0, hashlib.sha256()
    with atomic_file(path) as file:
        if not file.seekable():
            raise ValueError(f"{path} is a pipe, but a .npy output must be a file")
        _write_header(file, 0, width)
        for texts, vectors in blocks:
            file.write(np.ascontiguousarray(vectors, _DTYPE).data)
            digest.update(_delimited(texts))
            rows += len(texts)
        trailer = {
            "format_version": FORMAT_VERSION,
            "texts": digest.hexdigest(),
            **origin._asdict(),
        }
        file.write(json.dumps(trailer).encode() + b"\n")
        file.seek(0)
        _write_header(file, rows, width)  # NumPy pads the header so that the row count can grow.


def origin_of(path: StrPath) -> Origin:
    with open(as_path(path), "rb") as file:
        _, _, trailer = _read_layout(file, path)
    return Origin(
        model=str(trailer.get("model")),
        hashed_scripts=bool(trailer.get("hashed_scripts")),
        normalized=bool(trailer.get("normalized")),
    )


def with_saved_vectors(
    path: StrPath, chunks: Iterable[Sequence[str]], *, width: int
) -> Iterator[Block]:
    """Each chunk of texts with its saved vectors. Raises, at the latest at the end, on a mismatch.

    Rows are read, not mapped, so that they do not stay resident.
    """
    other_texts = ValueError(
        f"{path} holds the vectors of other texts than this corpus; run `hmlgsn encode` on it again"
    )
    with open(as_path(path), "rb") as file:
        rows_left, saved_width, trailer = _read_layout(file, path)
        if saved_width != width:
            raise _damaged(path, f"its rows are {saved_width} wide, and its model's are {width}")
        digest = hashlib.sha256()
        for texts in chunks:
            rows_left -= len(texts)
            if rows_left < 0:
                raise other_texts
            digest.update(_delimited(texts))
            vectors = np.fromfile(file, _DTYPE, len(texts) * width).reshape(-1, width)
            if not np.isfinite(vectors).all():
                raise _damaged(path, "it holds NaN or infinity")
            yield texts, vectors
    if rows_left or digest.hexdigest() != trailer.get("texts"):
        raise other_texts


def _write_header(file: BinaryIO, rows: int, width: int) -> None:
    header = {"descr": _DTYPE.str, "fortran_order": False, "shape": (rows, width)}
    npy.write_array_header_1_0(file, header)


def _read_layout(file: BinaryIO, path: StrPath) -> tuple[int, int, dict[str, Any]]:
    """The rows, the width and the JSON line. Leaves `file` at the first row."""
    foreign = ValueError(f"{path} is not a file of vectors written by `hmlgsn encode`")
    try:
        npy.read_magic(file)
        (rows, width), is_transposed, dtype = npy.read_array_header_1_0(file)
    except Exception:  # NumPy's parser lets through the errors of `ast` and `tokenize`.
        raise foreign from None
    if is_transposed or dtype != _DTYPE or min(rows, width) < 0:
        raise foreign

    start = file.tell()
    end = start + rows * width * _DTYPE.itemsize
    size = os.fstat(file.fileno()).st_size
    if end == size:
        raise foreign
    if end > size:
        raise _damaged(path, f"it is cut short of its {rows} rows")
    file.seek(end)
    try:
        trailer = json.loads(file.read(MAX_TRAILER_BYTES))
        operator.index(trailer["format_version"])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise _damaged(path, "its last line is not valid") from None
    check_version(trailer, path, FORMAT_VERSION)
    file.seek(start)
    return rows, width, trailer


def _delimited(texts: Sequence[str]) -> bytes:
    # 0xFF is not in UTF-8, so no two lists of texts give the same bytes.
    return b"".join(text.encode("utf-8", "surrogatepass") + b"\xff" for text in texts)


def _damaged(path: StrPath, cause: str) -> ValueError:
    return ValueError(f"{path} is damaged: {cause}; run `hmlgsn encode` again")
