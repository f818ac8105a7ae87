"""Decodes a byte stream into lines of text."""

import io
import logging
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from hmlgsn_fast._support.streams import SIGNATURE_BYTES, check_format, peek

MAX_ROW_CHARACTERS = 1 << 24
DETECTION_BYTES = 1 << 20

# Those that editors and spreadsheets save in. Each further candidate misleads on short files.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp866", "koi8-r"),
    *("cp874", "cp932", "cp949", "big5hkscs", "euc_jis_2004", "gb18030"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")

logger = logging.getLogger(__name__)


def decode(stream: BinaryIO, encoding: str | None, name: str) -> Iterator[str]:
    """Yield lines with their ends. One that is over the limit comes in several parts."""
    head, stream = peek(stream, SIGNATURE_BYTES if encoding else DETECTION_BYTES)
    check_format(head, "text")
    remedy = (
        f"save the file as UTF-8, or give {'the right' if encoding else 'its'} --encoding "
        "(encoding= in Python)"
    )
    encoding = encoding or _detect_encoding(head, name)
    try:
        # Escapes, unlike an exception, show which line holds the bad bytes.
        text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
    except LookupError:
        raise ValueError(f"{encoding!r} is not a text encoding; try utf-8 or cp1252") from None
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
            if "\0" in line:
                raise ValueError(f"line {number} holds a zero byte, so it is not text; {remedy}")
            if not line.isascii():
                if _UNDECODED.search(line):
                    raise ValueError(f"line {number} is not valid {encoding}; {remedy}")
                line = line.removeprefix("\ufeff")  # concatenated files repeat it
            yield line
    except UnicodeError:
        raise ValueError(f"it is not valid {encoding}; {remedy}") from None


def within_limit(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise ValueError(f"line {number} is over {MAX_ROW_CHARACTERS:,} characters long")
        yield line


def _detect_encoding(head: bytes, name: str) -> str:
    import chardet  # Loading a model imports this module, and should not wait for chardet.

    found = chardet.detect(head, max_bytes=DETECTION_BYTES, include_encodings=_ENCODINGS)
    encoding = "utf-8" if found["encoding"] in (None, "ascii") else str(found["encoding"])
    if not encoding.lower().startswith("utf"):
        level = logging.INFO if encoding == "Windows-1252" else logging.WARNING
        logger.log(level, "%s is not UTF-8; reading it as %s, or give --encoding", name, encoding)
    return encoding
