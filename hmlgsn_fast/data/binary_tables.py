"""Parquet through pyarrow, and Excel's xlsx through openpyxl."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from typing import Any, BinaryIO

from hmlgsn_fast._support.decoding import MAX_ROW_CHARACTERS
from hmlgsn_fast._support.optional import import_optional
from hmlgsn_fast.data.dialects import RawRow
from hmlgsn_fast.data.options import Options
from hmlgsn_fast.data.records import read_records
from hmlgsn_fast.data.rows import MAX_COLUMNS, Table, check_width
from hmlgsn_fast.data.schema import MAX_TITLE_ROWS, find_header
from hmlgsn_fast.data.tables import read_sheet

SIGNATURE_BYTES = 5
# openpyxl holds all of a workbook's texts in memory.
MAX_WORKBOOK_BYTES = 1 << 30
_OUTLINE = "xl/workbook.xml"
_SHEET_ROWS = 1 << 20  # Excel's own limit
# Few, since Arrow unpacks them all before any can be measured.
_BATCH_ROWS = 16
_ZERO_PADDED = re.compile(r"0{2,30}")  # a number format, in which 7 is shown as 007
# As Excel stores a carriage return, and the underscore of a text that looks like such an escape.
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F]|005F)_")


def reader_of(signature: bytes) -> Callable[[BinaryIO, Options, str], Table] | None:
    if signature.startswith(b"PK\x03\x04"):
        return _read_workbook
    return _read_parquet if signature == b"PAR1\x15" else None


def _read_parquet(file: BinaryIO, options: Options, name: str) -> Table:
    parquet = import_optional("pyarrow.parquet", extra="parquet", purpose="reading Parquet")
    import pyarrow

    with _damage("Parquet file"):
        # In nanoseconds, the default, dates after 2262 wrap around.
        table = parquet.ParquetFile(file, coerce_int96_timestamp_unit="us")
        wanted = pyarrow.schema(_with_times_as_text(pyarrow.struct(table.schema_arrow)))
    check_width(len(wanted), options.min_width)
    if len(set(wanted.names)) < len(wanted):
        raise ValueError("it has two columns of the same name")

    def batches() -> Iterator[Any]:
        with _damage("Parquet file"):
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                yield batch if batch.schema == wanted else batch.cast(wanted)

    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        first = 1
        for batch in batches():
            for index in range(len(batch) if batch.nbytes > MAX_ROW_CHARACTERS else 0):
                if batch.slice(index, 1).nbytes > MAX_ROW_CHARACTERS:
                    raise ValueError(f"row {first + index} is over {MAX_ROW_CHARACTERS:,} bytes")
            with _damage("Parquet file"):
                yield from enumerate(map(_as_json, batch.to_pylist()), first)
            first += len(batch)

    def is_blank(row: dict[str, Any]) -> bool:
        return len(row) > 1 and all(cell is None for cell in row.values())  # else an empty text

    return read_records(((n, row) for n, row in rows() if not is_blank(row)), options, "row {}")


def _with_times_as_text(kind: Any) -> Any:
    """The type to cast to. Python's times lack nanoseconds, and years past 9999."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _with_times_as_text(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_with_times_as_text(kind.key_type), _with_times_as_text(kind.item_type))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(_with_times_as_text(kind.value_type))
    if pa.types.is_dictionary(kind):  # or else each row would measure as all the categories
        return _with_times_as_text(kind.value_type)
    return pa.string() if pa.types.is_temporal(kind) else kind


def _as_json(cell: Any) -> Any:
    """JSON has no bytes, in which some writers store text, and no NaN, which means missing."""
    if isinstance(cell, dict):
        return {key: _as_json(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_as_json, cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if cell != cell else cell


def _read_workbook(file: BinaryIO, options: Options, name: str) -> Table:
    outline = _outline_of(file)
    openpyxl = import_optional("openpyxl", extra="xlsx", purpose="reading a workbook")

    @cache
    def book(*, values: bool) -> Any:
        with _damage("workbook"), warnings.catch_warnings(action="ignore"):  # about styles
            return openpyxl.load_workbook(file, read_only=True, data_only=values)

    # XlsxWriter stores 0 as each formula's value, and asks for them all to be calculated.
    unset = (None, 0) if b'fullCalcOnLoad="1"' in outline else (None,)
    rows_of = partial(_rows_of_sheet, book, unset)
    visible = (s.title for s in book(values=False).worksheets if s.sheet_state == "visible")
    titles = [title for title in visible if any(rows_of(title))]
    if not titles:
        raise ValueError("it is empty; expected rows of texts")

    def has_header(title: str) -> bool:
        return find_header(list(islice(rows_of(title), MAX_TITLE_ROWS + 1)), options) is not None

    # A cover sheet may come before the one with the columns.
    title = next(filter(has_header, titles), titles[0])
    if len(titles) > 1:
        warnings.warn(f"{name}: reading only {title!r}, of {len(titles)} sheets", stacklevel=2)
    return read_sheet(rows_of(title), options, name)


def _outline_of(file: BinaryIO) -> bytes:
    """The XML that lists the sheets, if this is a workbook that openpyxl can read."""
    with _damage("zip archive or workbook"), zipfile.ZipFile(file) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        outline = archive.open(_OUTLINE).read(1 << 20) if _OUTLINE in sizes else None
    if outline is None:
        raise ValueError(
            "this is a zip archive, or a workbook that is not xlsx; unpack it, or save it as CSV"
        )
    if b"purl.oclc.org/ooxml/spreadsheetml" in outline:
        raise ValueError("this workbook is Strict Open XML; save it as an ordinary xlsx, or as CSV")
    if sum(sizes.values()) > MAX_WORKBOOK_BYTES:
        raise ValueError(f"it unpacks to over {MAX_WORKBOOK_BYTES:,} bytes; save it as CSV")
    return outline


def _rows_of_sheet(
    book: Callable[..., Any], unset: tuple[object, ...], title: str
) -> Iterator[RawRow]:
    """The rows that are not blank, as the same sheet would be in CSV."""

    def rows(*, values: bool) -> Iterator[tuple[int, Any]]:
        sheet = book(values=values)[title]
        sheet.reset_dimensions()  # some writers state them wrongly
        with _damage("workbook"):
            yield from enumerate(sheet.iter_rows(), 1)

    # openpyxl gives formulas or their values, so a sheet that has any is read twice.
    stored_rows = rows(values=True)
    for line, row in rows(values=False):
        if any(cell.data_type == "f" for cell in row):
            stored = next(cells for number, cells in stored_rows if number == line)
            row = [
                formula if value.data_type == "n" and value.value in unset else value
                for formula, value in zip(row, stored, strict=True)
            ]
        cells = list(map(_as_shown, row))
        while cells and not cells[-1].strip():
            cells.pop()
        if len(cells) > MAX_COLUMNS or line > _SHEET_ROWS:
            limits = f"{MAX_COLUMNS:,} columns or {_SHEET_ROWS:,} rows"
            raise ValueError(f"line {line}: the sheet has over {limits}")
        if sum(map(len, cells)) > MAX_ROW_CHARACTERS:
            raise ValueError(f"line {line} is over {MAX_ROW_CHARACTERS:,} characters long")
        if cells:
            yield RawRow(line, cells, ["\t".join(cells)])


def _as_shown(cell: Any) -> str:
    value = getattr(cell.value, "text", cell.value)  # an array's formula is an object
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
