"""Turns rows of cells, from whichever source, into pairs."""

import json
import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from hmlgsn_fast._support.chunks import Item, chunked
from hmlgsn_fast._support.decoding import MAX_ROW_CHARACTERS
from hmlgsn_fast.data.columns import Layout
from hmlgsn_fast.data.pairs import Pair, ScoreRange, Triplet
from hmlgsn_fast.data.scores import check_in_range, is_blank, parse_score

SAMPLE_ROWS = 1000
MAX_COLUMNS = 4096

Record = tuple[int, dict[str, Any]]  # a line or a position, and cells by their column's name
Table = tuple[Layout, Iterator[Record]]

_GENRES = {  # STS Benchmark's names, one of which is spelled two ways
    "main-news": "news",
    "main-captions": "captions",
    "main-forum": "forums",
    "main-forums": "forums",
}


def check_width(count: int, least: int = 1) -> None:
    if not least <= count <= MAX_COLUMNS:
        raise ValueError(f"expected {least} to {MAX_COLUMNS:,} columns and found {count:,}")


def first_rows(rows: Iterator[Item], cells: Callable[[Item], Iterable[object]]) -> list[Item]:
    """Take the rows that decide the columns: fewer if they are huge, to bound the memory."""

    def characters(row: Item) -> int:
        return sum(len(cell) for cell in cells(row) if isinstance(cell, str))

    return next(chunked(islice(rows, SAMPLE_ROWS), characters, MAX_ROW_CHARACTERS), [])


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
            try:
                texts = self._text(cells, left), self._text(cells, right)
                label = None if score is None else parse_score(cells.get(score))
                tags = genre and _genre(cells.get(genre)), source and _tag(cells.get(source))
                pair = Pair(*texts, label, *tags)
                if negative is not None and not is_blank(cells.get(negative)):
                    pair = Triplet(*texts, label, *tags, self._text(cells, negative))
                if self.score_range is not None:
                    check_in_range(pair.score, self.score_range)
            except (TypeError, ValueError) as error:
                place = f"{self.name}: line {line}" if self.in_file else f"{self.name}[{line}]"
                raise type(error)(f"{place}: {error}") from None
            yield Row(pair, cells, line)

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
