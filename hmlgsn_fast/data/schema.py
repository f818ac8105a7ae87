"""Detects a table's title rows, header and columns, and validates the width of its rows."""

import re
import reprlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from hmlgsn_fast.data.columns import (
    Layout,
    find_layout,
    has_score_name,
    is_header,
    is_numeric,
    is_yes_or_no,
)
from hmlgsn_fast.data.dialects import RawRow
from hmlgsn_fast.data.options import Options, option
from hmlgsn_fast.data.rows import MAX_COLUMNS
from hmlgsn_fast.data.scores import is_blank, is_boolean, is_number, is_score

MAX_TITLE_ROWS = 50

_STSB_GENRE = re.compile(r"main-(news|captions|forums?)")
_STSB_NAMES = ("genre", "source", "year", "id", "score", "sentence1", "sentence2", "from1", "from2")
_STSB = Layout(_STSB_NAMES, left=5, right=6, score=4, genre=0, source=1, score_range=(0.0, 5.0))
_LIKE_A_SENTENCE = re.compile(r"\w[.!?]\s*$|^(\s*+\S++){6}")


@dataclass
class Schema:
    layout: Layout
    first_line: int  # of the body
    header: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def width_error(self, cells: Sequence[str]) -> str | None:
        """Return the error in a row's number of cells, or None.

        Editors trim trailing delimiters, so a row may stop once it has given both texts.
        """
        layout, count = self.layout, len(cells)
        width = len(layout.names)
        if count >= width:
            if not any(map(str.strip, cells[width:])):
                return None
            hint = "a cell that holds the delimiter must be quoted"
        else:
            last_text = max(layout.left, layout.right)
            if count > last_text and not (self._lacks_score(count) and is_number(cells[last_text])):
                return None
            hint = "a cell is missing, or a line break is not quoted"
        return f"expected {width} cells and found {count}; {hint}"

    def fits(self, cells: Sequence[str]) -> bool:
        if self.width_error(cells):
            return False
        score = self.layout.score
        if score is None or self._lacks_score(len(cells)):
            return True
        return is_blank(cells[score]) or is_score(cells[score]) or cells == self.header

    def _lacks_score(self, count: int) -> bool:
        return self.layout.score is not None and self.layout.score >= count


def is_sts_benchmark(cells: Sequence[str]) -> bool:
    return len(cells) >= 7 and _STSB_GENRE.fullmatch(cells[0]) is not None


def modal_width(rows: Sequence[RawRow]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (width > 1, counts[width], width), default=0)


def find_header(rows: Sequence[RawRow], options: Options) -> int | None:
    """Return the index of a header with known names, unless it lies among the data."""
    if options.header is not False:
        for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
            fits = options.min_width <= len(row.cells) <= MAX_COLUMNS
            if fits and is_header(row.cells, options.columns):
                as_full = any(_filled_cells(above) >= _filled_cells(row) for above in rows[:index])
                is_sure = has_score_name(row.cells) or (options.header and options.columns)
                return None if as_full and not is_sure else index
    return None


def infer_schema(rows: Sequence[RawRow], options: Options) -> Schema:
    """Infer the schema from a table's first rows, of which there is at least one."""
    if not options.header and (schema := _sts_benchmark_schema(rows, options.columns)):
        return schema

    notes, warnings = [], []
    width = modal_width(rows)
    top = find_header(rows, options)
    has_header = top is not None
    if top is None:
        titles = rows[: min(MAX_TITLE_ROWS, len(rows) - 1)]
        top = next((i for i, row in enumerate(titles) if not _is_title(row, width)), len(titles))
        has_header = _seems_header(rows[top:]) if options.header is None else options.header
        if options.header is None and has_header:
            notes.append(f"taking line {rows[top].line} as the header")
        elif options.header is None and _could_be_header(rows[top:]):
            warnings.append(
                f"line {rows[top].line} is read as data; if it names the columns, "
                f"give {option('header')}"
            )
    for title in rows[:top]:
        is_certain = has_header and _filled_cells(title) < _filled_cells(rows[top])
        (notes if is_certain else warnings).append(_title_message(title))

    body = [row.cells for row in rows[top + has_header :]]
    if not has_header:
        layout = find_layout(None, body, width, options.columns)
        return Schema(layout, rows[top].line, None, notes, warnings)
    header = rows[top].cells
    if body and all(
        len(row) == len(header) + 1 and row[0] == str(n) for n, row in enumerate(body, 1)
    ):
        header = ["", *header]  # R leaves the column of row numbers unnamed
    layout = find_layout(header, [row for row in body if row != header], width, options.columns)
    return Schema(layout, rows[top].line + len(rows[top].lines), header, notes, warnings)


def _sts_benchmark_schema(rows: Sequence[RawRow], columns: Sequence[str] | None) -> Schema | None:
    top = next((i for i, row in enumerate(rows[:MAX_TITLE_ROWS]) if _filled_cells(row) > 4), 0)
    if not is_sts_benchmark(rows[top].cells):
        return None
    layout = find_layout(_STSB_NAMES, [], 0, columns) if columns else _STSB
    return Schema(layout, rows[top].line, warnings=list(map(_title_message, rows[:top])))


def _title_message(title: RawRow) -> str:
    return f"skipping line {title.line} as a title: {reprlib.repr(title.lines[0].strip())}"


def _filled_cells(row: RawRow) -> int:
    return sum(not is_blank(cell) for cell in row.cells)


def _is_title(row: RawRow, width: int) -> bool:
    is_lone_text = _filled_cells(row) == 1 and not any(map(is_number, row.cells))
    return is_lone_text and (len(row.cells) == 1 < width or width > 2)


def _seems_header(rows: Sequence[RawRow]) -> bool:
    """Recognise unknown names: they stand above a column of numbers, and are not sentences."""
    top, body = rows[0].cells, [row.cells for row in rows[1:]]
    numbers = list(map(str, range(len(top))))
    if len(top) > 2 and top in (numbers, ["", *numbers[:-1]]):
        return True  # pandas numbers columns that have no names
    if len(top) < 3 or any(is_number(cell) or _LIKE_A_SENTENCE.search(cell) for cell in top):
        return False
    if any(is_boolean(cell) and is_yes_or_no(body, index) for index, cell in enumerate(top)):
        return False
    above_numbers = (is_numeric(body, index) for index, cell in enumerate(top) if cell.strip())
    return any(above_numbers) or (has_score_name(top) and all(map(str.strip, top)))


def _could_be_header(rows: Sequence[RawRow]) -> bool:
    """With no column of numbers, single words above sentences are the only evidence."""
    words_only = [all(" " not in c.strip() and not is_number(c) for c in row.cells) for row in rows]
    return len(rows) > 1 and words_only[0] and not any(words_only[1:])
