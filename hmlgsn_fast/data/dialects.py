"""Splits lines into cells, given a delimiter and a quoting style."""

import importlib.util
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hmlgsn_fast._support.decoding import MAX_ROW_CHARACTERS
from hmlgsn_fast.data.options import option


def _private_csv() -> Any:
    """Load another instance of `csv`'s parser, whose field size limit is its own.

    `csv.field_size_limit` would change it for every reader and thread in the process.
    """
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_ROW_CHARACTERS)
    return module


_csv = _private_csv()


class RawRow(NamedTuple):
    """One row. A quoted cell can make it span several lines."""

    line: int
    cells: list[str]
    lines: list[str]


class QuoteError(ValueError):
    def __init__(self, line: int, cause: str, *, at_eof: bool = False) -> None:
        super().__init__(
            f"line {line}: {cause}; correct it, or say how cells are quoted with "
            f"{option('quoting')}: double, none, backslash or single"
        )
        self.line = line
        self.at_eof = at_eof


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: str
    padded: bool = False  # a space follows every delimiter

    def cells(self, line: str) -> list[str]:
        """Split one line, taking quotes as ordinary characters."""
        cells = line.rstrip("\r\n").split(self.delimiter)
        return [cell.strip(" ") for cell in cells] if self.padded else cells

    def split(self, lines: Iterable[str], first: int = 1) -> Iterator[RawRow]:
        """Yield the rows that are not blank. `first` is the number of the first line."""
        rows: Iterator[RawRow]
        if self.quoting == "none":
            rows = (RawRow(n, self.cells(line), [line]) for n, line in enumerate(lines, first))
        else:
            rows = self._split_quoted(lines, first)
        return (row for row in rows if any(map(str.strip, row.cells)))

    def _split_quoted(self, lines: Iterable[str], number: int) -> Iterator[RawRow]:
        taken: list[str] = []
        size = 0

        def recorded() -> Iterator[str]:
            nonlocal size
            for line in lines:
                taken.append(line)
                size += len(line)
                if size > MAX_ROW_CHARACTERS:
                    raise QuoteError(number, f"the row is over {MAX_ROW_CHARACTERS:,} characters")
                yield line
            if taken:
                raise QuoteError(number, "a quote is never closed", at_eof=True)

        reader = _csv.reader(
            recorded(),
            delimiter=self.delimiter,
            quotechar="'" if self.quoting == "single" else '"',
            escapechar="\\" if self.quoting == "backslash" else None,
            skipinitialspace=self.padded,
            strict=True,
        )
        try:
            for cells in reader:
                yield RawRow(number, [c.strip(" ") for c in cells] if self.padded else cells, taken)
                number += len(taken)
                taken, size = [], 0
        except _csv.Error:
            raise QuoteError(number, "text follows a closing quote") from None
