"""The options that settle what a pair file leaves open."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from hmlgsn_fast.data.pairs import ScoreRange

QUOTINGS = ("double", "none", "backslash", "single")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


def option(name: str) -> str:
    """Name an option in a message, for users of the command line and of Python alike."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"


@dataclass(frozen=True)
class Options:
    """None leaves an option to be told from the content."""

    score_range: ScoreRange | None = None
    columns: tuple[str, ...] | None = None
    delimiter: str | None = None
    quoting: str | None = None
    header: bool | None = None
    encoding: str | None = None

    @classmethod
    def checked(
        cls,
        score_range: Sequence[float] | None,
        columns: str | Sequence[str | int] | None,
        delimiter: str | None,
        quoting: str | None,
        header: bool | None,
        encoding: str | None,
    ) -> Self:
        if quoting not in (None, *QUOTINGS):
            raise ValueError(f"quoting is {quoting!r}; expected one of {', '.join(QUOTINGS)}")
        if header not in (None, True, False):
            raise TypeError(f"header is {header!r}; expected True, False or None")
        return cls(
            None if score_range is None else _checked_range(score_range),
            None if columns is None else _checked_columns(columns),
            None if delimiter is None else _checked_delimiter(delimiter),
            quoting,
            header,
            encoding,
        )


def _checked_range(score_range: Sequence[float]) -> ScoreRange:
    try:
        low, high = map(float, score_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"the score range is {score_range!r}; expected a low and a higher number")
    return low, high


def _checked_columns(columns: str | Sequence[str | int]) -> tuple[str, ...]:
    names = tuple(map(str, columns.split(",") if isinstance(columns, str) else columns))
    if len(names) not in (2, 3):
        raise ValueError(f"columns is {columns!r}; expected LEFT,RIGHT or LEFT,RIGHT,SCORE")
    return names


def _checked_delimiter(delimiter: str) -> str:
    delimiter = _DELIMITER_NAMES.get(delimiter, delimiter)
    if len(delimiter) != 1 or delimiter in "\r\n\"'\\":
        raise ValueError(
            f"the delimiter is {delimiter!r}; expected 'tab', or one character that is not a "
            "quote, a backslash or a line end"
        )
    return delimiter
