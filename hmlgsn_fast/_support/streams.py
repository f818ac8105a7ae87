"""Opens a file or standard input as bytes, unpacking gzip, and names files of the wrong kind."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

from hmlgsn_fast._support.files import StrPath, as_path

_GZIP_MAGIC = b"\x1f\x8b"
_FOREIGN_KINDS = {
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[^>\n]*>\s*<|\?xml )": (
        "a web page (HTML or XML), not {wanted}; download the file itself"
    ),
    rb"version https://git-lfs": "a Git LFS pointer, not {wanted}; run `git lfs pull`",
    rb"PK\x03\x04": "a zip archive or a workbook, not {wanted}; unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook, not {wanted}; save it as CSV",
    rb"PAR1\x15": "Parquet; read it with pandas, or save it as CSV or JSON Lines",
    rb"BZh\d1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd": "compressed, but not with gzip; unpack it",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive, not {wanted}; unpack it",
    rb"\x80[\x02-\x05][c\x95}\]]": "a Python pickle, which is never opened; export its {wanted}",
    rb"%PDF-\d": "a PDF, not {wanted}",
}


def name_of(path: StrPath) -> str:
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


@contextmanager
def open_bytes(path: StrPath) -> Iterator[BinaryIO]:
    """Open a path, or "-" for standard input. Nothing seeks, so pipes work too."""
    with ExitStack() as stack:
        if os.fspath(path) == "-":
            stream = sys.stdin.buffer
        else:
            stream = stack.enter_context(open(as_path(path), "rb"))
        head, stream = peek(stream, len(_GZIP_MAGIC))
        yield io.BufferedReader(_Gunzipped(stream)) if head == _GZIP_MAGIC else stream


def peek(stream: BinaryIO, count: int) -> tuple[bytes, BinaryIO]:
    """Return a stream's first bytes, and a stream that still starts with them."""
    head = stream.read(count)
    return head, io.BufferedReader(_Rewound(head, stream), 1 << 16)


def refuse_foreign(head: bytes, wanted: str) -> None:
    """Raise a ValueError if these first bytes belong to a kind of file that is not read here."""
    for signature, description in _FOREIGN_KINDS.items():
        if re.match(signature, head):
            raise ValueError(f"this is {description.format(wanted=wanted)}")


class _Rewound(io.RawIOBase):
    def __init__(self, head: bytes, rest: Any) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or int(self._rest.readinto1(buffer))


class _Gunzipped(io.RawIOBase):
    """Turns the three kinds of error that a damaged gzip stream raises into a ValueError."""

    def __init__(self, packed: BinaryIO) -> None:
        self._file = gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._file.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"the gzip data is damaged or cut short ({error})") from None
