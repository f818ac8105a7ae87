"""Parquet through pyarrow, and Excel's xlsx through openpyxl."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, BinaryIO

from hmlgsn_fast._support.optional import import_optional
from hmlgsn_fast.data.columns import Layout
from hmlgsn_fast.data.dialects import RawRow
from hmlgsn_fast.data.options import Options
from hmlgsn_fast.data.records import check_width, read_records
from hmlgsn_fast.data.rows import MAX_COLUMNS, SAMPLE_ROWS, Record
from hmlgsn_fast.data.schema import MAX_TITLE_ROWS, find_header
from hmlgsn_fast.data.tables import read_sheet

SIGNATURE_BYTES = 5
# openpyxl holds all of a workbook's texts in memory.
MAX_WORKBOOK_BYTES = 1 << 30
_SHEET_ROWS = 1 << 20  # Excel's own limit
_NULLS = {type(None)}
_ZERO_PADDED = re.compile(r"0{2,30}")  # a number format, in which 7 is shown as 007
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")  # as Excel stores a carriage return

Table = tuple[Layout, Iterator[Record]]


def reader_of(signature: bytes) -> Callable[[BinaryIO, Options, str], Table] | None:
    if signature.startswith(b"PK\x03\x04"):
        return _read_workbook
    return _read_parquet if signature == b"PAR1\x15" else None


def _read_parquet(file: BinaryIO, options: Options, name: str) -> Table:
    parquet = import_optional("pyarrow.parquet", extra="parquet", purpose="reading Parquet")
    with _damage("Parquet file"):
        table = parquet.ParquetFile(file)
    names = table.schema_arrow.names
    check_width(len(names), options.min_width)
    if len(set(names)) < len(names):
        raise ValueError("it has two columns of the same name")

    def rows() -> Iterator[dict[str, Any]]:
        with _damage("Parquet file"):
            for batch in table.iter_batches(SAMPLE_ROWS):
                for row in batch.to_pylist():
                    # JSON has no NaN, and data frames mean a missing value by it.
                    yield {key: None if cell != cell else cell for key, cell in row.items()}

    filled = ((n, row) for n, row in enumerate(rows(), 1) if set(map(type, row.values())) != _NULLS)
    return read_records(filled, options, "row {}")


def _read_workbook(file: BinaryIO, options: Options, name: str) -> Table:
    with _damage("zip archive or workbook"), zipfile.ZipFile(file) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    if "xl/workbook.xml" not in sizes:
        raise ValueError(
            "this is a zip archive, or a workbook that is not xlsx; unpack it, or save it as CSV"
        )
    if sum(sizes.values()) > MAX_WORKBOOK_BYTES:
        raise ValueError(f"it unpacks to over {MAX_WORKBOOK_BYTES:,} bytes; save it as CSV")
    openpyxl = import_optional("openpyxl", extra="xlsx", purpose="reading a workbook")
    with _damage("workbook"), warnings.catch_warnings(action="ignore"):  # about styles
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    sheets = [sheet for sheet in visible if any(_rows_of_sheet(sheet))]
    if not sheets:
        raise ValueError("it is empty; expected rows of texts")
    # A cover sheet may come before the one with the columns.
    sheet = next((sheet for sheet in sheets if _has_header(sheet, options)), sheets[0])
    if len(sheets) > 1:
        warnings.warn(
            f"{name}: reading only {sheet.title!r}, of {len(sheets)} sheets", stacklevel=2
        )
    return read_sheet(_rows_of_sheet(sheet), options, name)


def _has_header(sheet: Any, options: Options) -> bool:
    top = list(islice(_rows_of_sheet(sheet), MAX_TITLE_ROWS + 1))
    return find_header(top, options) is not None


def _rows_of_sheet(sheet: Any) -> Iterator[RawRow]:
    """The rows that are not blank, as the same sheet would be in CSV."""
    sheet.reset_dimensions()  # some writers state them wrongly
    for line, cells in enumerate(_cells_of_sheet(sheet), 1):
        while cells and not cells[-1].strip():
            cells.pop()
        if len(cells) > MAX_COLUMNS or line > _SHEET_ROWS:
            limits = f"{MAX_COLUMNS:,} columns or {_SHEET_ROWS:,} rows"
            raise ValueError(f"line {line}: the sheet has over {limits}")
        if cells:
            yield RawRow(line, cells, ["\t".join(cells)])


def _cells_of_sheet(sheet: Any) -> Iterator[list[str]]:
    with _damage("workbook"):
        for row in sheet.iter_rows():
            yield list(map(_as_shown, row))


def _as_shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if type(value) is int and _ZERO_PADDED.fullmatch(cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value)


@contextmanager
def _damage(kind: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The libraries let through the errors of zlib, XML and Thrift.
        raise ValueError(f"this {kind} is damaged or cut short ({str(error)[:200]})") from error
