"""A column of a table, or several joined, as texts, each of which knows its row."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from hmlgsn_fast.data.rows import Record
from hmlgsn_fast.data.scores import is_blank


class RowText(str):
    """A search that keeps only its best texts thus keeps only their rows."""

    parts: list[str]  # the text of each column that was joined
    line: int
    cells: dict[str, Any]

    @classmethod
    def of(cls, parts: list[str], line: int, cells: dict[str, Any]) -> Self:
        made = cls(" ".join(filter(None, parts)))
        made.parts, made.line, made.cells = parts, line, cells
        return made


class Column(NamedTuple):
    header: Sequence[str]
    name: str | None  # None where several are joined, so that each is still among the others
    texts: Iterator[RowText]

    @property
    def others(self) -> list[str]:
        return [name for name in self.header if name != self.name]

    def other_cells(self, text: RowText) -> dict[str, Any]:
        return {name: cell for name, cell in text.cells.items() if name != self.name}


def column_of_lines(lines: Iterable[str]) -> Column:
    texts = (RowText.of([text], line, {"text": text}) for line, text in enumerate(lines, 1))
    return Column(["text"], "text", texts)


def texts_of(
    file: str, header: Sequence[str], columns: Sequence[str], records: Iterator[Record]
) -> Iterator[RowText]:
    """Join the cells of `columns` with spaces. A null is an empty text, as it would be in CSV."""
    # Concatenated files repeat their header.
    repeated_header = {name: name for name in header} if len(header) > 1 else None

    def text_in(column: str, cells: dict[str, Any], line: int) -> str:
        if isinstance(cell := cells.get(column), str):
            return cell
        if column not in cells or isinstance(cell, list | dict):
            found = reprlib.repr(cell) if column in cells else "missing"
            raise ValueError(f"{file}: line {line}: {column[:40]!r} is {found}; expected a text")
        return "" if is_blank(cell) else str(cell)

    for line, cells in records:
        if cells != repeated_header:
            yield RowText.of([text_in(column, cells, line) for column in columns], line, cells)
