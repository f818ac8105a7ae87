"""Detects a table's quoting style, from the lines at and after its first double quote.

A quote opens a cell in CSV, but is an ordinary character in most tab-separated corpora. Reading
one as the other merges rows without any error, so both readings are tried.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from hmlgsn_fast.data.dialects import Dialect, QuoteError, RawRow
from hmlgsn_fast.data.schema import Schema


def detect_quoting(lines: Sequence[str], at_eof: bool, dialect: Dialect, schema: Schema) -> str:
    """Return the quoting whose first error comes last. `at_eof`: the file ends with `lines`."""
    candidates = ["double"]
    if any('\\"' in line for line in lines):
        candidates.append("backslash")
    if 2 * quoted_fraction(lines, dialect, '"') <= 1:
        candidates.append("none")
    errors = {
        q: _first_error(lines, at_eof, replace(dialect, quoting=q), schema) for q in candidates
    }
    best = max(candidates, key=errors.__getitem__)
    is_tie = best != "none" and errors.get("none") == errors[best] == math.inf
    if is_tie and dialect.delimiter == "\t" and _quotes_are_literal(lines, dialect):
        return "none"
    return best


def quoted_fraction(lines: Sequence[str], dialect: Dialect, quote: str) -> float:
    """Return the fraction of lines in which at least two cells seem to be quoted."""
    rows = [dialect.cells(line) for line in lines if line.strip()]
    tests = (str.startswith, str.endswith)
    quoted = (all(sum(test(cell, quote) for cell in row) >= 2 for test in tests) for row in rows)
    return sum(quoted) / max(len(rows), 1)


def may_be_merged_rows(row: RawRow, dialect: Dialect, schema: Schema) -> bool:
    """Tell whether a row of several lines starts and ends with lines that are rows themselves."""
    if len(row.lines) == 1:
        return False
    ends = [dialect.cells(row.lines[0]), dialect.cells(row.lines[-1])]
    if not all(len(cells) >= len(row.cells) and schema.fits(cells) for cells in ends):
        return False
    # Texts hold commas, so outside tab-separated files only a score shows that a line is a row.
    return dialect.delimiter == "\t" or all(map(schema.has_score, ends))


def _first_error(lines: Sequence[str], at_eof: bool, dialect: Dialect, schema: Schema) -> float:
    """Return the first line that does not fit, or infinity."""
    try:
        for row in dialect.split(lines):
            if not schema.fits(row.cells):
                return row.line
            if dialect.delimiter == "\t" and _merges_cells(row, dialect, schema):
                return row.line
    except QuoteError as error:
        is_truncated = error.at_eof and not at_eof and error.line > len(lines) / 2
        return math.inf if is_truncated else error.line
    return math.inf


def _merges_cells(row: RawRow, dialect: Dialect, schema: Schema) -> bool:
    """Tell whether two stray quotes have joined the rows, or the cells, that lie between them."""
    is_short = len(row.cells) < len(dialect.cells(row.lines[0])) == len(schema.layout.names)
    return is_short or may_be_merged_rows(row, dialect, schema)


def _quotes_are_literal(lines: Sequence[str], dialect: Dialect) -> bool:
    """A writer that quotes leaves no quote bare, and does not quote a lone cell for no reason."""
    cells = [cell for line in lines for cell in dialect.cells(line) if '"' in cell]
    quoted = [cell for cell in cells if cell.startswith('"')]
    if not all(cell.endswith('"') for cell in quoted):
        return False  # a quoted tab or line break
    return len(quoted) < len(cells) or not any(set(cell[1:-1]) & set('",;') for cell in quoted)
