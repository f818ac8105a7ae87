"""Rows of results as xlsx, through openpyxl, and as Parquet, through pyarrow. Text stays text."""

import math
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any, BinaryIO

from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast._support.optional import import_optional
from hmlgsn_fast._support.spool import spooled
from hmlgsn_fast.cli.records import Record, as_text, cells_of

# Excel's own limits.
SHEET_ROWS = 1 << 20
CELL_CHARACTERS = 32_767
_EXACT_INTEGERS = 10**15

_LIBRARIES = {"xlsx": "openpyxl", "parquet": "pyarrow.parquet"}
# What XML cannot hold, which a workbook writes as _x0001_; and text that would be read as such.
_NEEDS_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def library(kind: str) -> Any:
    return import_optional(_LIBRARIES[kind], extra=kind, purpose=f"writing {kind}")


def write_workbook(file: BinaryIO, header: Sequence[str], records: Iterable[Record]) -> None:
    openpyxl = library("xlsx")
    book = openpyxl.Workbook(write_only=True)

    def sheet_cell(cell: Any, row: int) -> Any:
        if cell is None or _is_number_in_a_sheet(cell):
            return cell
        text = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", as_text(cell))
        if len(text) > CELL_CHARACTERS:  # openpyxl would cut it in silence
            raise _too_much(f"row {row:,} has a cell of over {CELL_CHARACTERS:,} characters")
        made = openpyxl.cell.WriteOnlyCell(sheet, text)
        made.data_type = "s"  # or else =1+1 is a formula, and #N/A an error
        return made

    with closing(book.create_sheet()) as sheet:
        for row, cells in enumerate(chain([header], cells_of(header, records))):
            if row == SHEET_ROWS:
                raise _too_much(f"there are over {SHEET_ROWS - 1:,} rows")
            sheet.append([sheet_cell(cell, row) for cell in cells])
    with tempfile.TemporaryFile() as archive:  # a zip is written by seeking, which gzip cannot do
        book.save(archive)
        archive.seek(0)
        shutil.copyfileobj(archive, file)


def write_parquet(file: BinaryIO, header: Sequence[str], records: Iterable[Record]) -> None:
    """A column's type must be known before its first row is written, so rows pass twice."""
    parquet = library("parquet")
    import pyarrow

    kinds: list[set[str]] = [set() for _ in header]

    def noting_kinds() -> Iterator[list[Sequence[Any]]]:
        for rows in chunked(cells_of(header, records), _characters):
            columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
            for found, column in zip(kinds, columns, strict=True):
                found.update(_kind(cell) for cell in column if cell is not None)
            yield columns

    with spooled(noting_kinds()) as chunks:
        types = list(map(_column_type, kinds))
        schema = pyarrow.schema(zip(map(_as_utf8, header), types, strict=True))
        with parquet.ParquetWriter(file, schema) as writer:
            for columns in chunks:
                cells = [
                    list(map(_as_utf8, column)) if kind == "string" else column
                    for column, kind in zip(columns, types, strict=True)
                ]
                writer.write_batch(pyarrow.record_batch(cells, schema=schema))


WRITERS = {"xlsx": write_workbook, "parquet": write_parquet}


def _is_number_in_a_sheet(cell: Any) -> bool:
    if isinstance(cell, int):
        return abs(cell) < _EXACT_INTEGERS
    return isinstance(cell, float) and math.isfinite(cell)


def _too_much(what: str) -> ValueError:
    return ValueError(f"{what}, which xlsx cannot hold; write CSV or Parquet")


def _characters(cells: list[Any]) -> int:
    return sum(len(cell) for cell in cells if isinstance(cell, str | list))


def _kind(cell: Any) -> str:
    if type(cell) is int and -(2**63) <= cell < 2**63:
        return "int" if abs(cell) <= 2**53 else "int too long for a float"
    return {bool: "bool", float: "float"}.get(type(cell), "text")


def _column_type(kinds: set[str]) -> str:
    """The one that holds every cell exactly."""
    if kinds == {"bool"}:
        return "bool"
    if kinds and kinds <= {"int", "int too long for a float"}:
        return "int64"
    return "float64" if kinds and kinds <= {"int", "float"} else "string"


def _as_utf8(cell: Any) -> str | None:
    """JSON can hold half a surrogate pair, which UTF-8 cannot."""
    return None if cell is None else as_text(cell).encode("utf-8", "backslashreplace").decode()
