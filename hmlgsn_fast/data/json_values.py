"""Streams the values of JSON Lines, or the items of a JSON array, each with its line.

Streaming JSON libraries give no line numbers, and reject the NaN that `json.dumps` writes.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from hmlgsn_fast._support.decoding import MAX_ROW_CHARACTERS

# JSON under a comment or a Markdown fence is refused as bad JSON, not misread as a table.
_PREAMBLE = re.compile(r"(\s*+(```|//|#|/\*)[^\r\n]*+)*+")
_START = re.compile(r'\s*+(\{\s*+("[^"\n]*+"\s*+:|\}\s*+$)|\[\s*+(\{|\[\s*+["\d\]]|\]\s*+$))')
_ARRAY_LINE = re.compile(r"\s*+\[[^\r\n]*+")
_ARRAY_OF_ROWS = re.compile(r"\[\s*+[\[{\]]")
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_READ_AHEAD = 1 << 16


def looks_like_json(head: str) -> bool:
    """A text in a table can open with a bracket too, as in "[1] A note"."""
    head = _PREAMBLE.sub("", head, count=1)
    if _START.match(head):
        return True
    if match := _ARRAY_LINE.match(head):
        try:
            return len(json.loads(match[0])) > 1
        except (ValueError, RecursionError):
            return False
    return False


def json_values(parts: Iterator[str]) -> Iterator[tuple[int, Any]]:
    scanner = _Scanner(parts)
    while scanner.next_character():
        if not scanner.enter_array_of_rows():
            yield scanner.value()
        elif not scanner.skip("]"):
            yield scanner.value()
            while scanner.skip(","):
                yield scanner.value()
            if not scanner.skip("]"):
                raise ValueError(f"line {scanner.line}: invalid JSON; expected ',' or ']'")


class _Scanner:
    """A buffer over the text, which grows only until it holds one whole value."""

    def __init__(self, parts: Iterator[str]) -> None:
        self._parts = parts
        self._text = ""
        self._position = 0
        self._decode = json.JSONDecoder().raw_decode
        self.line = 1

    def next_character(self) -> str:
        """Move to the next character that is not a space, and return it, or "" at the end."""
        while True:
            found = _NOT_SPACE.search(self._text, self._position)
            self._move_to(found.start() if found else len(self._text))
            if found or not self._read_more():
                return found[0] if found else ""

    def skip(self, character: str) -> bool:
        found = self.next_character() == character
        self._position += found
        return found

    def enter_array_of_rows(self) -> bool:
        if self.next_character() == "[" and len(self._text) - self._position < 100:
            self._read_more()
        return bool(_ARRAY_OF_ROWS.match(self._text, self._position)) and self.skip("[")

    def value(self) -> tuple[int, Any]:
        self.next_character()
        while True:
            try:
                value, end = self._decode(self._text, self._position)
            except json.JSONDecodeError as error:
                line = self.line + self._text.count("\n", self._position, error.pos)
                is_truncated = (
                    error.msg.startswith("Unterminated") or len(error.doc) - error.pos < 16
                )
                if is_truncated:
                    self._check_length(len(self._text))
                if not (is_truncated and self._read_more()):
                    raise ValueError(f"line {line}: invalid JSON ({error.msg})") from None
            except (RecursionError, ValueError):
                raise ValueError(
                    f"line {self.line}: the JSON is nested too deeply, or a number is too long"
                ) from None
            else:
                self._check_length(end)
                line = self.line
                self._move_to(end)
                return line, value

    def _check_length(self, end: int) -> None:
        if end - self._position > MAX_ROW_CHARACTERS:
            raise ValueError(
                f"line {self.line}: one JSON value is over {MAX_ROW_CHARACTERS:,} characters "
                "long; if it holds many rows, save them as JSON Lines"
            )

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """At least double what is unread, so that parsing a long value again stays linear."""
        parts = [self._text[self._position :]]
        wanted = max(len(parts[0]), _READ_AHEAD)
        for part in self._parts:
            parts.append(part[:-1] + "\n" if part.endswith("\r") else part)
            wanted -= len(part)
            if wanted <= 0:
                break
        self._text, self._position = "".join(parts), 0
        return len(parts) > 1
