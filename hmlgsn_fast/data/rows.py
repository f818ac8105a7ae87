"""Turns rows of cells, from whichever source, into pairs."""

import json
import reprlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hmlgsn_fast.data.columns import Layout
from hmlgsn_fast.data.pairs import Pair, ScoreRange, Triplet
from hmlgsn_fast.data.scores import check_in_range, is_blank, parse_score

SAMPLE_ROWS = 1000
SAMPLE_CHARACTERS = 1 << 20
MAX_COLUMNS = 4096

Record = tuple[int, dict[str, Any]]  # a line or a position, and cells by their column's name

_GENRES = {  # STS Benchmark's names, one of which is spelled two ways
    "main-news": "news",
    "main-captions": "captions",
    "main-forum": "forums",
    "main-forums": "forums",
}


class Row(NamedTuple):
    pair: Pair
    cells: dict[str, Any]
    line: int


@dataclass
class Rows:
    """A stream of rows, which can be read once."""

    name: str
    layout: Layout
    records: Iterator[Record]
    score_range: ScoreRange | None  # given, or that of a known format
    in_file: bool = True

    def __post_init__(self) -> None:
        self.score_range = self.score_range or self.layout.score_range
        if self.layout.warning:
            warnings.warn(f"{self.name}: {self.layout.warning}", stacklevel=2)

    @property
    def header(self) -> list[str]:
        return list(self.layout.names)

    def __iter__(self) -> Iterator[Row]:
        layout = self.layout
        left, right = layout.names[layout.left], layout.names[layout.right]
        score, genre, source, negative = (
            None if index is None else layout.names[index]
            for index in (layout.score, layout.genre, layout.source, layout.negative)
        )
        for line, cells in self.records:
            first, second = cells.get(left), cells.get(right)
            try:
                pair = Pair(
                    first if type(first) is str else self._text(cells, left),
                    second if type(second) is str else self._text(cells, right),
                    None if score is None else parse_score(cells.get(score)),
                    None if genre is None else _genre(cells.get(genre)),
                    None if source is None else _tag(cells.get(source)),
                )
                if negative is not None and not is_blank(cells.get(negative)):
                    third = self._text(cells, negative)
                    pair = Triplet(
                        pair.left, pair.right, pair.score, pair.genre, pair.source, third
                    )
                if self.score_range is not None:
                    check_in_range(pair.score, self.score_range)
            except (TypeError, ValueError) as error:
                raise self.located(error, line) from None
            yield Row(pair, cells, line)

    def located(self, error: Exception, line: int) -> Exception:
        """Return the same kind of error, prefixed with its location."""
        index = f"{self.name}: line {line}" if self.in_file else f"{self.name}[{line}]"
        return type(error)(f"{index}: {error}")

    def _text(self, cells: dict[str, Any], column: str) -> str:
        cell = cells.get(column)
        if isinstance(cell, str):
            return cell
        if not self.in_file:
            is_nan = cell is not None and is_blank(cell)
            hint = ' (pandas reads "NA" as missing, unless keep_default_na=False)' if is_nan else ""
            raise TypeError(f"{column!r} is {reprlib.repr(cell)}; expected a str{hint}")
        if type(cell) in (int, float) and not is_blank(cell):  # 1984, written as a JSON number
            return str(cell)
        found = json.dumps(cell, default=str)[:40] if column in cells else "missing"
        raise ValueError(f"{reprlib.repr(column)} is {found}; expected a text")


def _tag(cell: object) -> str | None:
    return cell if isinstance(cell, str) and cell else None


def _genre(cell: object) -> str | None:
    tag = _tag(cell)
    return tag and _GENRES.get(tag, tag)
