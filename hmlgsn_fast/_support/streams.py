"""Opens a file or standard input as bytes, unpacking gzip, and rejects unsupported formats."""

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

from hmlgsn_fast._support.files import StrPath, as_path

SIGNATURE_BYTES = 512

_GZIP_MAGIC = b"\x1f\x8b"
_BY_MIME_TYPE: dict[str | None, str] = {
    "application/zip": "a zip archive or a workbook, not {wanted}; unpack it, or save it as CSV",
    "application/x-tar": "a tar archive, not {wanted}; unpack it",
    "application/vnd.apache.parquet": "a Parquet table, not {wanted}",
    "application/pdf": "a PDF, not {wanted}",
    **dict.fromkeys(
        ("application/x-bzip2", "application/x-xz", "application/zstd"),
        "compressed, but not with gzip; unpack it",
    ),
}
_BY_START = {  # Formats that chardet does not name. A start is in lower case, and has no spaces.
    (b"<!doctypehtml", b"<html><", b"<htmllang=", b"<htmlxmlns", b"<?xmlversion"): (
        "a web page (HTML or XML), not {wanted}; download the file itself"
    ),
    (b"versionhttps://git-lfs",): "a Git LFS pointer, not {wanted}; run `git lfs pull`",
    (
        b"\xd0\xcf\x11\xe0",
    ): "an Excel workbook or another Office file, not {wanted}; save it as CSV",
    (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"): (
        "a Python pickle, which is never opened; export its {wanted}"
    ),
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
        if head == _GZIP_MAGIC:
            stream = io.BufferedReader(_Stream(gzip.GzipFile(fileobj=stream)))
        yield stream


def peek(stream: BinaryIO, count: int) -> tuple[bytes, BinaryIO]:
    """Return a stream's first bytes, and a stream that still starts with them."""
    head = stream.read(count)
    return head, io.BufferedReader(_Stream(stream, head), 1 << 16)


def check_format(head: bytes, wanted: str) -> None:
    """Raise a ValueError if these first bytes belong to a known format that is not read here."""
    import chardet  # Loading a model imports this module, and should not wait for chardet.

    head = head[:SIGNATURE_BYTES]
    start = b"".join(head.removeprefix(codecs.BOM_UTF8).lower().split())
    found = next((cause for starts, cause in _BY_START.items() if start.startswith(starts)), None)
    mime_type = chardet.detect(head, include_encodings=["utf-8"], no_match_encoding=None)[
        "mime_type"
    ]
    if found := found or _BY_MIME_TYPE.get(mime_type):
        raise ValueError(f"this is {found.format(wanted=wanted)}")


class _Stream(io.RawIOBase):
    """`head`, then `rest`. The three kinds of error from damaged gzip become a ValueError."""

    def __init__(self, rest: Any, head: bytes = b"") -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._head.readinto(buffer) or int(self._rest.readinto1(buffer))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"the gzip data is damaged or cut short ({error})") from None
