"""Splits lines into cells, given a delimiter and a quoting style."""

import importlib.util
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hmlgsn_fast._support.decoding import MAX_ROW_CHARACTERS
from hmlgsn_fast.data.options import option


def _private_csv() -> Any:
    """Load another instance of `csv`'s parser, whose field size limit is its own.

    `csv.field_size_limit` would change it for every reader and thread in the process. CleverCSV's
    parser is no substitute: it lets the inch mark in `a 5" nail` open a quote.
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
        self.at_eof = at_eof


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: str
    padded: bool = False  # a space follows every delimiter

    def split(self, lines: Iterable[str], number: int = 1) -> Iterator[RawRow]:
        """Yield a row for all but empty lines. `number` is that of the first line."""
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
            quotechar={"single": "'", "none": None}.get(self.quoting, '"'),
            escapechar="\\" if self.quoting == "backslash" else None,
            skipinitialspace=self.padded,
            strict=True,
        )
        try:
            for cells in reader:
                if cells:
                    cells = [cell.strip(" ") for cell in cells] if self.padded else cells
                    yield RawRow(number, cells, taken)
                number += len(taken)
                taken, size = [], 0
        except _csv.Error:
            raise QuoteError(number, "text follows a closing quote") from None

    def split_sample(self, sample: Iterable[str]) -> tuple[list[RawRow], QuoteError | None]:
        """Return the filled rows that come before any misplaced quote, and its error."""
        rows: list[RawRow] = []
        try:
            rows.extend(row for row in self.split(sample) if any(map(str.strip, row.cells)))
        except QuoteError as error:
            return rows, error
        return rows, None
