"""Decodes a byte stream into lines of text."""

import codecs
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from hmlgsn_fast._support.streams import SIGNATURE_BYTES, check_format, peek

MAX_ROW_CHARACTERS = 1 << 24
DETECTION_BYTES = 1 << 20

# Those that their first bytes, their zeros or their escapes give away.
_MARKED = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext", "iso2022_kr"),
)
# Those that editors and spreadsheets save in. Each further candidate misleads on short files.
_CODE_PAGES = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp866", "koi8-r"),
    *("cp874", "cp932", "cp949", "big5hkscs", "euc_jis_2004", "gb18030"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")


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

    candidates = _MARKED if _is_mostly_utf8(head) else _CODE_PAGES + _MARKED
    found = chardet.detect(
        head,
        max_bytes=DETECTION_BYTES,
        include_encodings=candidates,
        no_match_encoding=candidates[0],
    )
    encoding = "utf-8" if found["encoding"] in (None, "ascii") else str(found["encoding"])
    if not encoding.lower().startswith("utf"):
        guess = f"{name} is not UTF-8; reading it as {encoding}"
        warnings.warn(f"{guess}, or give --encoding (encoding= in Python)", stacklevel=2)
    return encoding


def _is_mostly_utf8(head: bytes) -> bool:
    """Detectors drop UTF-8 for one stray byte, or for a character that the sample's end cuts."""
    valid, used = codecs.utf_8_decode(head, "ignore", len(head) < DETECTION_BYTES)
    stray_bytes = used - len(valid.encode())
    return not stray_bytes or stray_bytes < len(valid) - len(valid.encode("ascii", "ignore"))
