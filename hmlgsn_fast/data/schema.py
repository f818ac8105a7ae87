"""Detects a table's title rows, header and columns, and validates the width of its rows."""

import logging
import re
import reprlib
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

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

logger = logging.getLogger(__name__)


@dataclass
class Schema:
    layout: Layout
    first_line: int  # of the body
    header: list[str] | None = None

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
            lacks_score = layout.score is not None and layout.score >= count
            if count > last_text and not (lacks_score and is_number(cells[last_text])):
                return None
            hint = "a cell is missing, or a line break is not quoted"
        return f"expected {width} cells and found {count}; {hint}"

    def fits(self, cells: Sequence[str]) -> bool:
        is_right = is_blank(self._score(cells)) or self.has_score(cells) or cells == self.header
        return is_right and not self.width_error(cells)

    def has_score(self, cells: Sequence[str]) -> bool:
        return is_score(self._score(cells))

    def _score(self, cells: Sequence[str]) -> str:
        index = self.layout.score
        return cells[index] if index is not None and index < len(cells) else ""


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


def infer_schema(rows: Sequence[RawRow], options: Options, name: str) -> Schema:
    """Infer the schema from a table's first rows, of which there is at least one."""
    layout_of = partial(find_layout, columns=options.columns, of_pairs=options.of_pairs)
    first = next((i for i, row in enumerate(rows[:MAX_TITLE_ROWS]) if _filled_cells(row) > 4), 0)
    if not options.header and is_sts_benchmark(rows[first].cells):
        layout = layout_of(_STSB_NAMES, []) if options.columns else _STSB
        _report_titles(rows[:first], 0, name)
        return Schema(layout, rows[first].line)

    width = modal_width(rows)
    top = find_header(rows, options)
    has_header = top is not None
    if top is None:
        titles = rows[: min(MAX_TITLE_ROWS, len(rows) - 1)]
        top = next((i for i, row in enumerate(titles) if not _is_title(row, width)), len(titles))
        has_header = _seems_header(rows[top:]) if options.header is None else options.header
        if options.header is None and has_header:
            logger.info("%s: taking line %d as the header", name, rows[top].line)
        elif options.header is None and _could_be_header(rows[top:]):
            doubt = f"line {rows[top].line} is read as data; if it names the columns"
            warnings.warn(f"{name}: {doubt}, give {option('header')}", stacklevel=2)
    _report_titles(rows[:top], _filled_cells(rows[top]) if has_header else 0, name)

    body = [row.cells for row in rows[top + has_header :]]
    if not has_header:
        return Schema(layout_of([""] * width, body), rows[top].line)
    header = rows[top].cells
    if body and all(
        len(row) == len(header) + 1 and row[0] == str(n) for n, row in enumerate(body, 1)
    ):
        header = ["", *header]  # R leaves the column of row numbers unnamed
    layout = layout_of(header, [row for row in body if row != header])
    return Schema(layout, rows[top].line + len(rows[top].lines), header)


def _report_titles(titles: Sequence[RawRow], header_cells: int, name: str) -> None:
    """Only a row with fewer cells than the header below it is certain to be a title."""
    for title in titles:
        report = logger.info if _filled_cells(title) < header_cells else warnings.warn
        report(
            f"{name}: skipping line {title.line} as a title: {reprlib.repr(title.lines[0].strip())}"
        )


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
