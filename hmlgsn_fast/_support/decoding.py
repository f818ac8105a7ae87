"""Bytes to lines of text, in whichever usual encoding and with whichever line ends."""

import codecs
import io
import logging
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from hmlgsn_fast._support.streams import peek, refuse_foreign

MAX_ROW_CHARACTERS = 1 << 24

_BYTE_ORDER_MARKS = {  # UTF-32's come first, as one of them starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
# How other code pages look when they are read as Windows-1252: an unassigned byte, a run of
# accented letters, or a capital or a symbol inside a word.
_NOT_WESTERN = re.compile(
    r"[\udc80-\udcff]|[À-ÿ]{4}|[^\x00-\x7f]{6}|[a-z][À-ÖØ-ÞŠŽŒŸ]"
    r"|[a-z][\u201aƒ„†‡\u02c6‰\u02dc¡£¤¥¦§¨¬¯±³¶\u00b8¹¼¾¿][a-z]"
)

logger = logging.getLogger(__name__)


def decode(stream: BinaryIO, encoding: str | None, name: str) -> Iterator[str]:
    """Yield lines with their ends. One that is over the limit comes in several parts."""
    head, stream = peek(stream, 512)
    refuse_foreign(head, "text")
    encoding = encoding or _declared_encoding(head)
    try:
        text = io.TextIOWrapper(stream, encoding or "utf-8", "surrogateescape", newline="")
    except LookupError:
        raise ValueError(f"{encoding!r} is not a text encoding; try utf-8 or cp1252") from None
    lines = iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), "")
    may_be_western = encoding is None
    is_western = False
    try:
        for number, line in enumerate(lines, 1):
            if "\0" in line:
                raise _undecodable(f"line {number} holds a zero byte, so it is not text", encoding)
            if not line.isascii():
                # The first line that is not ASCII settles the encoding, however late it comes.
                if not _UNDECODED.search(line):
                    if is_western:
                        raise _undecodable(f"line {number} is UTF-8, unlike those before", encoding)
                    may_be_western = False
                elif may_be_western:
                    line = _as_western(line, number)
                    if not is_western:
                        logger.info("%s is not UTF-8; reading it as Windows-1252", name)
                    is_western = True
                else:
                    raise _undecodable(f"line {number} is not {encoding or 'UTF-8'}", encoding)
                line = line.removeprefix("\ufeff")
            yield line
    except UnicodeError:
        raise _undecodable(f"it is not valid {encoding}", encoding) from None


def within_limit(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise ValueError(f"line {number} is over {MAX_ROW_CHARACTERS:,} characters long")
        yield line


def _declared_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # UTF-16 without a mark has a zero in every other byte of its Latin text.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 32:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _as_western(line: str, number: int) -> str:
    line = line.encode("utf-8", "surrogateescape").decode("cp1252", "surrogateescape")
    if _NOT_WESTERN.search(line):
        raise _undecodable(f"line {number} is neither UTF-8 nor, by its look, Windows-1252", None)
    return line


def _undecodable(cause: str, encoding: str | None) -> ValueError:
    which = "the right" if encoding else "its"
    return ValueError(
        f"{cause}; save the file as UTF-8, or give {which} --encoding (encoding= in Python)"
    )
