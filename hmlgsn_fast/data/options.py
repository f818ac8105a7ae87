"""The options of the pair readers."""

import math
from collections.abc import Sequence
from typing import Any, Self

from hmlgsn_fast.data.pairs import ScoreRange

QUOTINGS = ("double", "none", "backslash", "single")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


def option(name: str) -> str:
    """Name an option in a message, for users of the command line and of Python alike."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"


class Options:
    """The keywords of `load_pairs`, validated. One that is None is detected from the content."""

    of_pairs = True

    def __init__(
        self,
        score_range: Sequence[float] | None = None,
        columns: str | Sequence[str | int] | None = None,
        delimiter: str | None = None,
        quoting: str | None = None,
        header: bool | None = None,
        encoding: str | None = None,
    ) -> None:
        if quoting not in (None, *QUOTINGS):
            raise ValueError(f"quoting is {quoting!r}; expected one of {', '.join(QUOTINGS)}")
        if header not in (None, True, False):
            raise TypeError(f"header is {header!r}; expected True, False or None")
        self.score_range = None if score_range is None else _parse_range(score_range)
        self.columns = None if columns is None else _parse_columns(columns)
        self.delimiter = None if delimiter is None else _parse_delimiter(delimiter)
        self.quoting, self.header, self.encoding = quoting, header, encoding

    @classmethod
    def for_columns(cls, columns: Sequence[str], **options: Any) -> Self:
        """For a table that is not of pairs, of which some columns are wanted."""
        made = cls(**options)
        made.columns, made.of_pairs = tuple(columns), False
        if made.header is None and not all(column.strip().isdecimal() for column in columns):
            made.header = True
        return made

    @property
    def min_width(self) -> int:
        return 2 if self.of_pairs else min(2, len(set(self.columns or ())))


def _parse_range(score_range: Sequence[float]) -> ScoreRange:
    try:
        low, high = map(float, score_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"the score range is {score_range!r}; expected a low and a higher number")
    return low, high


def _parse_columns(columns: str | Sequence[str | int]) -> tuple[str, ...]:
    names = tuple(map(str, columns.split(",") if isinstance(columns, str) else columns))
    if len(names) not in (2, 3):
        raise ValueError(f"columns is {columns!r}; expected LEFT,RIGHT or LEFT,RIGHT,SCORE")
    return names


def _parse_delimiter(delimiter: str) -> str:
    delimiter = _DELIMITER_NAMES.get(delimiter, delimiter)
    if len(delimiter) != 1 or delimiter in "\r\n\"'\\":
        raise ValueError(
            f"the delimiter is {delimiter!r}; expected 'tab', or one character that is not a "
            "quote, a backslash or a line end"
        )
    return delimiter
