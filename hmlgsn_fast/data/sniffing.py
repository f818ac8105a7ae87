"""Finds a table's dialect. CleverCSV decides whatever a header and the CSV standard leave open."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile
from operator import not_
from statistics import median

from hmlgsn_fast.data.dialects import Dialect, RawRow
from hmlgsn_fast.data.options import Options, option
from hmlgsn_fast.data.schema import MAX_TITLE_ROWS, find_header

_DELIMITERS = "\t;,|"
_ONE_COLUMN = "\0"  # as a delimiter: decoding refuses a file that holds it
_SNIFFED_CHARACTERS = 1 << 17  # CleverCSV's time grows with them


def find_dialect(sample: Sequence[str], options: Options) -> Dialect:
    delimiter = options.delimiter or _find_delimiter(sample, options)
    lines = [line.strip() for line in sample if delimiter in line]
    padded = delimiter != " " and {_is_padded(line, delimiter) for line in lines} == {True}
    dialect = Dialect(delimiter, options.quoting or "double", padded)
    return dialect if options.quoting else with_quoting(dialect, sample)


def with_quoting(dialect: Dialect, sample: Sequence[str]) -> Dialect:
    """Valid CSV is read as CSV, since CleverCSV can miss the quotes of cells with line breaks."""
    delimiter = dialect.delimiter
    rows, error = replace(dialect, quoting="double").split_sample(sample)
    habits = [q for q in "'\"" if 2 * sum(q + delimiter + q in s for s in sample) > len(sample)]
    is_invalid = "'" in habits or (error and not error.at_eof)
    quoting = _sniff(sample, delimiter).quoting if is_invalid else "double"
    if delimiter == "\t" and quoting == "double" and (is_invalid or _quotes_are_text(sample, rows)):
        quoting = "none"
    # Where most rows are quoted, one stray quote is an error, not a sign that none is.
    return replace(dialect, quoting="double" if quoting == "none" and habits == ['"'] else quoting)


def _quotes_are_text(sample: Sequence[str], rows: Sequence[RawRow]) -> bool:
    """Most tab-separated corpora quote nothing, and `"Stop."` has one shape in either reading.

    A writer that quotes leaves no quote bare, and quotes most rows, or only where it has a reason.
    """
    quoted = [(row, text) for row in rows if '"' in (text := "".join(row.lines))]
    if any(c.replace('"', '""') not in text for row, text in quoted for c in row.cells):
        return True
    tabs = [line.count("\t") for line in sample if line.strip()]
    if tabs != [len(row.cells) - 1 for row in rows]:  # A quote holds a tab or a line's end.
        could_be_rows = len(set(dropwhile(not_, tabs))) == 1
        return could_be_rows and _sniff(sample, "\t").quoting == "none"
    cells = (cell for _, text in quoted for cell in text.rstrip("\r\n").split("\t") if '"' in cell)
    has_reason = any(set(cell[1:-1]) & set('",;') for cell in cells)
    return not has_reason and len(quoted) <= max(len(rows) / 2, 1)


def _find_delimiter(sample: Sequence[str], options: Options) -> str:
    tables = {d: _filled_rows(sample, d, options) for d in (*_DELIMITERS, _ONE_COLUMN)}
    widths = {d: [len(row.cells) for row in rows] for d, rows in tables.items() if rows}
    even = {d: counts[0] for d, counts in widths.items() if min(counts) == max(counts) > 1}
    candidates = [d for d, rows in tables.items() if _has_header(rows, options, min_width=2)]
    if "\t" in (candidates or even):  # which texts seldom hold
        return "\t"
    if not candidates and not _has_header(tables[_ONE_COLUMN], options, min_width=1):
        # Some texts hold a comma, but a table has one in its first row, or in most.
        candidates = [d for d, counts in widths.items() if counts[0] > 1 or median(counts) > 1]
    if len(candidates) < 2:
        return candidates[0] if candidates else _ONE_COLUMN
    found = _sniff(sample, "".join(candidates)).delimiter
    # It is in doubt if another splits the rows as evenly, or splits most and the first as well.
    doubts = [d for d in candidates if found in even and even.get(d) == even[found]]
    if found not in candidates or widths[found][0] == 1:
        doubts = [d for d in candidates if d == found or min(widths[d][0], median(widths[d])) > 1]
    if found not in candidates or len(doubts) > 1:
        choices = " or ".join(map(repr, sorted(candidates)))
        raise ValueError(f"the delimiter could be {choices}; give {option('delimiter')}")
    return found


def _sniff(sample: Sequence[str], delimiters: str) -> Dialect:
    import clevercsv  # It takes 0.2 s, and most files do not need it.

    found = clevercsv.Sniffer().sniff("".join(sample)[:_SNIFFED_CHARACTERS], delimiters)
    if found is None:
        return Dialect("", "double")
    quoted = "backslash" if found.escapechar == "\\" else "double"
    quoting = {'"': quoted, "'": "single"}.get(found.quotechar or "", "none")
    return Dialect(found.delimiter or "", quoting)


def _filled_rows(sample: Sequence[str], delimiter: str, options: Options) -> list[RawRow]:
    rows, error = Dialect(delimiter, options.quoting or "double").split_sample(sample)
    if error and not (error.at_eof and rows):
        rows, _ = Dialect(delimiter, "none").split_sample(sample)
    return rows


def _has_header(rows: Sequence[RawRow], options: Options, min_width: int) -> bool:
    top = [row for row in rows[: MAX_TITLE_ROWS + 1] if len(row.cells) >= min_width]
    return find_header(top, options) is not None


def _is_padded(line: str, delimiter: str) -> bool:
    """Tell whether spaces follow the delimiters, leaving aside what is quoted."""
    unquoted = '"'.join(line.split('"')[::2]) + " "
    spaces = unquoted.count(delimiter + " ")
    return 0 < spaces == unquoted.count(delimiter) - unquoted.count(delimiter + '"')
