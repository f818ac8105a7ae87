"""Tells how a table is quoted, from the lines at and after its first double quote.

A quote opens a cell in CSV, but is an ordinary character in most tab-separated corpora. Reading
one as the other merges rows without any error, so both readings are tried.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from hmlgsn_fast.data.dialects import Dialect, QuoteError, Split
from hmlgsn_fast.data.frames import Frame


def choose_quoting(lines: Sequence[str], is_all: bool, dialect: Dialect, frame: Frame) -> str:
    """Return the quoting that reads furthest. `is_all` says that the file ends with `lines`."""
    candidates = ["double"]
    if any('\\"' in line for line in lines):
        candidates.append("backslash")
    if 2 * share_wrapped(lines, dialect, '"') <= 1:
        candidates.append("none")
    reach = {q: _reach(lines, is_all, replace(dialect, quoting=q), frame) for q in candidates}
    best = max(candidates, key=reach.__getitem__)
    is_tie = best != "none" and reach.get("none") == reach[best] == math.inf
    if is_tie and dialect.delimiter == "\t" and _quotes_are_text(lines, dialect):
        return "none"
    return best


def share_wrapped(lines: Sequence[str], dialect: Dialect, quote: str) -> float:
    """Return the share of lines in which at least two cells seem to be quoted."""
    rows = [dialect.cells(line) for line in lines if line.strip()]
    wrapped = (
        sum(cell.startswith(quote) for cell in row)
        >= 2
        <= sum(cell.endswith(quote) for cell in row)
        for row in rows
    )
    return sum(wrapped) / max(len(rows), 1)


def could_be_several(row: Split, dialect: Dialect, frame: Frame) -> bool:
    """Tell whether a row of several lines starts and ends with lines that are rows themselves."""
    if len(row.lines) == 1:
        return False
    ends = [dialect.cells(row.lines[0]), dialect.cells(row.lines[-1])]
    return all(len(cells) >= len(row.cells) and frame.fits(cells) for cells in ends)


def _reach(lines: Sequence[str], is_all: bool, dialect: Dialect, frame: Frame) -> float:
    """Return the first line that does not fit, or infinity."""
    try:
        for row in dialect.split(lines):
            if not frame.fits(row.cells):
                return row.line
            if dialect.delimiter == "\t" and _swallows_cells(row, dialect, frame):
                return row.line
    except QuoteError as error:
        is_cut_by_sample = error.ran_out and not is_all and error.line > len(lines) / 2
        return math.inf if is_cut_by_sample else error.line
    return math.inf


def _swallows_cells(row: Split, dialect: Dialect, frame: Frame) -> bool:
    """Tell whether two stray quotes have joined the rows, or the cells, that lie between them."""
    is_short = len(row.cells) < len(dialect.cells(row.lines[0])) == len(frame.layout.names)
    return is_short or could_be_several(row, dialect, frame)


def _quotes_are_text(lines: Sequence[str], dialect: Dialect) -> bool:
    """A writer that quotes leaves no quote bare, and does not quote a lone cell for no reason."""
    cells = [cell for line in lines for cell in dialect.cells(line) if '"' in cell]
    quoted = [cell for cell in cells if cell.startswith('"')]
    if not all(cell.endswith('"') for cell in quoted):
        return False  # a quoted tab or line break
    return len(quoted) < len(cells) or not any(set(cell[1:-1]) & set('",;') for cell in quoted)
