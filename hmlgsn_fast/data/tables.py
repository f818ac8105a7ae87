"""Delimited text. Candidate dialects are ranked on a sample, and the best reads the file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from hmlgsn_fast._support.formulas import unescaped
from hmlgsn_fast.data.columns import is_numeric
from hmlgsn_fast.data.dialects import Dialect, QuoteError, RawRow
from hmlgsn_fast.data.options import QUOTINGS, Options, option
from hmlgsn_fast.data.quoting import detect_quoting, may_be_merged_rows, quoted_fraction
from hmlgsn_fast.data.rows import MAX_COLUMNS, SAMPLE_ROWS, Record, Table, first_rows
from hmlgsn_fast.data.schema import Schema, find_header, infer_schema, is_sts_benchmark, modal_width

_DELIMITERS = "\t;,|"  # on a tie the first wins: texts and decimals hold commas more often
_NO_DELIMITER = "\0"  # decoding refuses a file that holds it
_MIN_CONSISTENCY = 0.9
_SAMPLE_CHARACTERS = 1 << 20


class _Rank(NamedTuple):
    """How well a dialect reads a sample. Earlier fields count for more."""

    has_known_names: bool
    consistency: float
    has_numbers: bool
    explains_quotes: bool


def read_table(lines: Iterator[str], options: Options, name: str) -> Table:
    sample, _ = take_sample(lines)
    dialect = _detect_dialect(sample, options)
    top, _ = _split_sample(dialect, sample)
    schema = infer_schema(list(map(_unescaped, top)), options, name)
    body = chain(sample[schema.first_line - 1 :], lines)
    if options.quoting or dialect.quoting == "single":
        rows = dialect.split(body, schema.first_line)
    else:
        rows = _split_detecting_quoting(body, dialect, schema)
    return schema.layout, _records(map(_unescaped, rows), schema)


def read_sheet(rows: Iterator[RawRow], options: Options, name: str) -> Table:
    """As `read_table`, for rows that come in cells. Each ends at its last cell that is filled."""
    sample = first_rows(rows, lambda row: row.cells)
    width = max((len(row.cells) for row in sample), default=0)
    if width < options.min_width:
        raise ValueError(f"expected {options.min_width} or more columns and found {width}")

    def padded(row: RawRow) -> RawRow:
        return row._replace(cells=row.cells + [""] * (width - len(row.cells)))

    schema = infer_schema(list(map(padded, sample)), options, name)
    body = (padded(row) for row in chain(sample, rows) if row.line >= schema.first_line)
    return schema.layout, _records(body, schema)


def _unescaped(row: RawRow) -> RawRow:
    return row._replace(cells=list(map(unescaped, row.cells))) if "'" in "".join(row.lines) else row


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


def _split_sample(dialect: Dialect, sample: Sequence[str]) -> tuple[list[RawRow], int]:
    """Return the rows that come before any misplaced quote, and how many lines are left unread."""
    rows: list[RawRow] = []
    try:
        rows.extend(dialect.split(sample))
    except QuoteError as error:
        return rows, len(sample) - error.line + 1
    return rows, 0


def _detect_dialect(sample: Sequence[str], options: Options) -> Dialect:
    text = "".join(sample)
    if not text.strip():
        raise ValueError("it is empty; expected rows of texts")
    ranks = {
        dialect: rank
        for delimiter in options.delimiter or _DELIMITERS
        if delimiter in text
        for dialect in _candidate_dialects(delimiter, sample, text, options)
        if (rank := _rank(dialect, sample, options))
    }
    if options.min_width == 1 and not any(rank.has_known_names for rank in ranks.values()):
        lone = Dialect(_NO_DELIMITER, options.quoting or "double")
        has_name = find_header(_split_sample(lone, sample)[0], options) is not None
        # Some texts hold a comma, but a table has as many in nearly every row.
        if has_name or all(rank.consistency < _MIN_CONSISTENCY for rank in ranks.values()):
            return lone
    if not ranks:
        raise ValueError(
            f"it does not split into 2 to {MAX_COLUMNS:,} columns; expected two texts in each row. "
            f"If they are there, give {option('delimiter')}"
        )
    best = max(ranks, key=ranks.__getitem__)
    tied = {dialect.delimiter for dialect, rank in ranks.items() if rank == ranks[best]}
    if len(tied) > 1 and "\t" not in tied and not ranks[best].has_numbers:
        raise ValueError(
            f"the delimiter could be {' or '.join(map(repr, sorted(tied)))}; "
            f"give {option('delimiter')}"
        )
    return best


def _candidate_dialects(
    delimiter: str, sample: Sequence[str], text: str, options: Options
) -> list[Dialect]:
    """Return the dialects to try, the likeliest first."""
    if options.quoting:
        quotings = [options.quoting]
    else:
        markers = {"backslash": '\\"', "single": "'"}
        quotings = [quoting for quoting in QUOTINGS if markers.get(quoting, "") in text]
        if quoted_fraction(sample, Dialect(delimiter, "none"), "'") > 0.5:
            quotings.insert(0, "single")
    lines = [line.strip() for line in sample if delimiter in line]
    padded = delimiter != " " and all(_is_padded(line, delimiter) for line in lines)
    return [Dialect(delimiter, quoting, padded) for quoting in quotings]


def _is_padded(line: str, delimiter: str) -> bool:
    """Tell whether spaces follow the delimiters, leaving aside what is quoted."""
    unquoted = '"'.join(line.split('"')[::2]) + " "
    spaces = unquoted.count(delimiter + " ")
    return 0 < spaces == unquoted.count(delimiter) - unquoted.count(delimiter + '"')


def _rank(dialect: Dialect, sample: Sequence[str], options: Options) -> _Rank | None:
    rows, unread = _split_sample(dialect, sample)
    top = find_header(rows, options)
    rows = rows[top:]
    width = modal_width(rows) if top is None else len(rows[0].cells)
    if not 2 <= width <= MAX_COLUMNS:
        return None
    # Texts seldom hold tabs, so ragged rows do not count against them.
    is_ragged = dialect.delimiter == "\t"
    consistent = sum(len(row.cells) == width or (is_ragged and len(row.cells) > 1) for row in rows)
    cells = [row.cells for row in rows[:100]]
    return _Rank(
        top is not None or is_sts_benchmark(cells[0]),
        consistent / (len(rows) + unread),
        width > 2 and any(is_numeric(cells, index) for index in range(width)),
        not any(cell.startswith('"') for cell in chain(*cells)) or dialect.quoting != "none",
    )


def _split_detecting_quoting(
    lines: Iterator[str], dialect: Dialect, schema: Schema
) -> Iterator[RawRow]:
    """Defer the choice of quoting to the first quote, however late that comes."""
    for number, line in enumerate(lines, schema.first_line):
        if '"' in line:
            break
        cells = dialect.cells(line)
        if any(map(str.strip, cells)):
            yield RawRow(number, cells, [line])
    else:
        return

    sample, at_eof = take_sample(chain([line], lines))
    dialect = replace(dialect, quoting=detect_quoting(sample, at_eof, dialect, schema))
    for row in dialect.split(chain(sample, lines), number):
        if may_be_merged_rows(row, dialect, schema):
            raise QuoteError(
                row.line, f"a quote joins {len(row.lines)} lines that could each be a row"
            )
        yield row


def _records(rows: Iterator[RawRow], schema: Schema) -> Iterator[Record]:
    names = schema.layout.names
    # Concatenated files repeat their header. Without a score column, such a row may be a pair.
    repeated_header = None if schema.layout.score is None else schema.header
    for line, cells, _ in rows:
        if len(cells) != len(names):
            if error := schema.width_error(cells):
                raise ValueError(f"line {line}: {error}")
            cells = cells + [""] * (len(names) - len(cells))
        if cells != repeated_header:
            yield line, dict(zip(names, cells, strict=False))
