"""Splits lines into cells, given a delimiter and a way of quoting."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hmlgsn_fast._support.decoding import MAX_ROW_CHARACTERS
from hmlgsn_fast.data.options import option


class Split(NamedTuple):
    """One row. A quoted cell can make it span several lines."""

    line: int
    cells: list[str]
    lines: list[str]


class QuoteError(ValueError):
    def __init__(self, line: int, cause: str, *, ran_out: bool = False) -> None:
        super().__init__(
            f"line {line}: {cause}; correct it, or say how cells are quoted with "
            f"{option('quoting')}: double, none, backslash or single"
        )
        self.line = line
        self.ran_out = ran_out


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: str
    padded: bool = False  # a space follows every delimiter

    def cells(self, line: str) -> list[str]:
        """Split one line, taking quotes as ordinary characters."""
        cells = line.rstrip("\r\n").split(self.delimiter)
        return [cell.strip(" ") for cell in cells] if self.padded else cells

    def split(self, lines: Iterable[str], first: int = 1) -> Iterator[Split]:
        """Yield the rows that are not blank. `first` is the number of the first line."""
        if self.quoting == "none":
            rows = (Split(n, self.cells(line), [line]) for n, line in enumerate(lines, first))
        else:
            rows = self._split_quoted(lines, first)  # type: ignore[assignment]
        return (row for row in rows if any(map(str.strip, row.cells)))

    def _split_quoted(self, lines: Iterable[str], number: int) -> Iterator[Split]:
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
                raise QuoteError(number, "a quote is never closed", ran_out=True)

        # The csv module has one limit for the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
        reader = csv.reader(
            recorded(),
            delimiter=self.delimiter,
            quotechar="'" if self.quoting == "single" else '"',
            escapechar="\\" if self.quoting == "backslash" else None,
            skipinitialspace=self.padded,
            strict=True,
        )
        try:
            for cells in reader:
                yield Split(number, [c.strip(" ") for c in cells] if self.padded else cells, taken)
                number += len(taken)
                taken, size = [], 0
        except csv.Error:
            raise QuoteError(number, "text follows a closing quote") from None
