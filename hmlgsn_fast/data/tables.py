"""Delimited text and sheets. Each cell ends under its own name, or its row is reported."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from hmlgsn_fast.data.dialects import Dialect, RawRow
from hmlgsn_fast.data.options import Options
from hmlgsn_fast.data.rows import SAMPLE_ROWS, Record, Table, check_width, first_rows
from hmlgsn_fast.data.schema import Schema, infer_schema
from hmlgsn_fast.data.sniffing import find_dialect, with_quoting

_SAMPLE_CHARACTERS = 1 << 20
_SEP_LINE = re.compile(r'(?i)"?sep=([^\r\n"\'\\])"?\1*[\r\n]*')  # as Excel reads it


def read_table(lines: Iterator[str], options: Options, name: str) -> Table:
    sample, is_whole = take_sample(lines)
    if sample and (declared := _SEP_LINE.fullmatch(sample[0])):
        options.delimiter, sample[0] = options.delimiter or declared[1], "\n"
    dialect = find_dialect(sample, options)
    top, error = dialect.split_sample(sample)
    if not top:
        raise error or ValueError("it is empty; expected rows of texts")
    schema = infer_schema(top, options, name, is_whole=is_whole and not error)

    body = chain(sample[schema.first_line - 1 :], lines)
    if options.quoting or dialect.quoting == "single" or '"' in "".join(sample):
        rows = dialect.split(body, schema.first_line)
    else:
        rows = _split_with_late_quotes(body, dialect, schema.first_line)
    # Python's csv ends a line in CR CR LF on Windows, unless told otherwise: that is two lines.
    lines_per_row = 2 if "\r\r\n" in "".join(sample) else 1
    found = None if options.quoting else dialect
    return schema.layout, _records(rows, schema, name, found, lines_per_row)


def read_sheet(rows: Iterator[RawRow], options: Options, name: str) -> Table:
    """As `read_table`, for rows that come in cells. Each ends at its last cell that is filled."""
    sample = first_rows(rows, lambda row: row.cells)
    width = max((len(row.cells) for row in sample), default=0)
    check_width(width, options.min_width)

    def padded(row: RawRow) -> RawRow:
        return row._replace(cells=row.cells + [""] * (width - len(row.cells)))

    schema = infer_schema(list(map(padded, sample)), options, name)
    body = (padded(row) for row in chain(sample, rows) if row.line >= schema.first_line)
    return schema.layout, _records(body, schema, name)


def take_sample(lines: Iterator[str]) -> tuple[list[str], bool]:
    """Take the next lines, and say whether they were the last."""
    sample: list[str] = []
    size = rows = 0
    for line in lines:
        sample.append(line)
        size += len(line)
        rows += not line.isspace()
        if rows >= SAMPLE_ROWS or (size >= _SAMPLE_CHARACTERS and (rows > 1 or line.isspace())):
            return sample, False
    return sample, True


def _split_with_late_quotes(lines: Iterator[str], dialect: Dialect, first: int) -> Iterator[RawRow]:
    """Defer the choice of quoting to the first quote, however late that comes."""
    for row in replace(dialect, quoting="none").split(lines, first):
        if '"' in row.lines[0]:
            sample, _ = take_sample(chain(row.lines, lines))
            yield from with_quoting(dialect, sample).split(chain(sample, lines), row.line)
        else:
            yield row


def _records(
    rows: Iterator[RawRow],
    schema: Schema,
    name: str,
    found: Dialect | None = None,  # whose quoting was detected, and so may be wrong
    lines_per_row: int = 1,
) -> Iterator[Record]:
    names = schema.layout.names
    width = len(names)
    # Concatenated files repeat their header. Without a score column, such a row may be a pair.
    repeated_header = None if schema.layout.score is None else schema.header
    short_rows = first_short = 0
    next_line = schema.first_line
    for line, cells, lines in rows:
        if width == 1:  # where a spreadsheet saves an empty text as an empty line
            for skipped in range(next_line + lines_per_row - 1, line, lines_per_row):
                yield skipped, {names[0]: ""}
            next_line = line + len(lines)
        elif not (cells[0].strip() or any(map(str.strip, cells))):
            continue
        elif len(lines) > 1 and found:
            schema.check_not_merged(line, lines, found.delimiter)
        if len(cells) != width:
            if error := schema.width_error(cells):
                raise ValueError(f"line {line}: {error}")
            if len(cells) < schema.full_width:
                short_rows, first_short = short_rows + 1, first_short or line
            cells = cells[:width] + [""] * (width - len(cells))
        if cells != repeated_header:
            yield line, dict(zip(names, cells, strict=False))
    if short_rows:
        warnings.warn(
            f"{name}: {short_rows:,} {'row has' if short_rows == 1 else 'rows have'} fewer than "
            f"{schema.full_width} cells, first on line {first_short}; the rest are read as empty, "
            "but a line break may need quotes",
            stacklevel=2,
        )
