"""Decodes a byte stream into lines of text."""

import io
import logging
import math
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from charset_normalizer import from_bytes

from hmlgsn_fast._support.streams import SIGNATURE_BYTES, check_format, peek

MAX_ROW_CHARACTERS = 1 << 24
DETECTION_BYTES = 1 << 20

# charset_normalizer's measure of garbled text. Finnish reaches 0.3, over its default limit of 0.2.
# English beside Cyrillic, Greek or Chinese, read as Windows-1252, starts at 0.38.
_MAX_CHAOS = 0.35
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
    if encoding is None:
        raise ValueError(f"it is not UTF-8, UTF-16, UTF-32 or Windows-1252; {remedy}")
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


def _detect_encoding(head: bytes, name: str) -> str | None:
    if len(head) == DETECTION_BYTES:
        # At a multiple of four, two ASCII bytes end a character in every candidate.
        ends = (end for end in range(len(head), 0, -4) if head[end - 2 : end].isascii())
        head = head[: next(ends, 0)]
    # Almost any bytes decode as UTF-16, so without a byte order mark it needs Latin text's zeros.
    is_wide = 4 * head[:512].count(0) > len(head[:512])
    candidates = ["utf_16_le", "utf_16_be"] if is_wide else ["utf_8", "cp1252"]
    # With a threshold, valid UTF-8 that looks garbled (emoji, symbols) loses to Windows-1252.
    matches = from_bytes(
        head,
        cp_isolation=["utf_16", "utf_32", *candidates],
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    best = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if best is None or (best.encoding == "cp1252" and best.chaos > _MAX_CHAOS):
        return None
    if best.encoding == "cp1252":
        logger.info("%s is not UTF-8; reading it as Windows-1252", name)
    return best.encoding.replace("_", "-")
