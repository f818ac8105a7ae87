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
from hmlgsn_fast.data.dialects import QuoteError, RawRow
from hmlgsn_fast.data.options import Options, option
from hmlgsn_fast.data.rows import MAX_COLUMNS, check_width
from hmlgsn_fast.data.scores import is_blank, is_boolean, is_number, is_score

MAX_TITLE_ROWS = 50

_STSB_GENRE = re.compile(r"main-(news|captions|forums?)")
_STSB_NAMES = ("genre", "source", "year", "id", "score", "sentence1", "sentence2", "from1", "from2")
_STSB_WIDTH = 7  # few rows have the last two
_STSB = Layout(_STSB_NAMES, left=5, right=6, score=4, genre=0, source=1, score_range=(0.0, 5.0))
_LIKE_A_SENTENCE = re.compile(r"\w[.!?]\s*$|^(\s*+\S++){6}")

logger = logging.getLogger(__name__)


@dataclass
class Schema:
    layout: Layout
    first_line: int  # of the body
    full_width: int  # a row with fewer cells is short
    header: list[str] | None = None

    def width_error(self, cells: Sequence[str]) -> str | None:
        """Return the error in a row's number of cells, or None."""
        names = self.layout.names
        if any(map(str.strip, cells[len(names) :])):
            hint = (
                "quote a cell that holds the delimiter, or give "
                f"{option('delimiter')} or {option('quoting')}"
            )
        elif lacking := [index for index in self.layout.read if index >= len(cells)]:
            column = reprlib.repr(names[min(lacking)])
            hint = f"the cell of {column} is missing, or a line break is not quoted"
        else:
            return None
        return f"expected {len(names)} cells and found {len(cells)}; {hint}"

    def check_not_merged(self, line: int, lines: Sequence[str], delimiter: str) -> None:
        """Refuse a row whose first and last lines are rows themselves: two stray quotes."""
        for cells in (end.rstrip("\r\n").split(delimiter) for end in (lines[0], lines[-1])):
            if _last_filled(cells) < self.full_width or self.width_error(cells):
                return
            score = "" if self.layout.score is None else cells[self.layout.score]
            # Texts hold commas, so outside tab-separated files only a score marks a row.
            if not (is_score(score) or (delimiter == "\t" and is_blank(score))):
                return
        raise QuoteError(line, f"a quote joins {len(lines)} lines that could each be a row")


def find_header(rows: Sequence[RawRow], options: Options) -> int | None:
    """Return the index of a header with known names, unless it lies among the data."""
    if options.header is False:
        return None
    found = [
        index
        for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1])
        if len(row.cells) >= options.min_width and is_header(row.cells, options.columns)
    ]
    if not found:
        return None
    # A title may be the name of a column, as in "Tickets" above "id,tickets".
    index = next((index for index in found if _filled_cells(rows[index]) > 1), found[0])
    as_full = any(_filled_cells(above) >= _filled_cells(rows[index]) for above in rows[:index])
    is_sure = has_score_name(rows[index].cells) or (options.header and options.columns)
    return None if as_full and not is_sure else index


def infer_schema(
    rows: Sequence[RawRow], options: Options, name: str, *, is_whole: bool = False
) -> Schema:
    """Infer the schema from a table's first rows, or all of them. None is blank."""
    layout_of = partial(find_layout, columns=options.columns, of_pairs=options.of_pairs)
    first = next((i for i, row in enumerate(rows[:MAX_TITLE_ROWS]) if _filled_cells(row) > 4), 0)
    cells = rows[first].cells
    if not options.header and len(cells) >= _STSB_WIDTH and _STSB_GENRE.fullmatch(cells[0]):
        _report_titles(rows[:first], 0, name)
        layout = layout_of(_STSB_NAMES, []) if options.columns else _STSB
        return Schema(layout, rows[first].line, _STSB_WIDTH)

    counts = Counter(len(row.cells) for row in rows)
    width = max(counts, key=lambda width: (width > 1, counts[width], width))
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

    head, body = rows[top], rows[top + has_header :]
    names = list(head.cells) if has_header else [""] * width
    if has_header and _has_row_numbers_of_r(body, len(names)):
        names.insert(0, "")
    # Closing delimiters make no columns. In a long file, those may yet be filled further down.
    used = max(_last_filled(cells) for cells in [names, *(row.cells for row in body)])
    if is_whole or len(names) > MAX_COLUMNS:
        names = names[: max(used, options.min_width)]
    if len(names) < options.min_width:
        raise ValueError(
            f"line {head.line} does not split into columns; give {option('delimiter')}"
        )
    check_width(len(names), options.min_width)
    if not has_header:
        return Schema(layout_of(names, [row.cells for row in body]), head.line, min(used, width))
    layout = layout_of(names, [row.cells for row in body if row.cells != head.cells])
    return Schema(layout, head.line + len(head.lines), _last_filled(names), names)


def _has_row_numbers_of_r(body: Sequence[RawRow], names: int) -> bool:
    """R's `write.table` leaves their column unnamed. It quotes them, or else writes tabs."""
    return bool(body) and all(
        _last_filled(row.cells) == names + 1 and row.lines[0].startswith((f'"{n}"', f"{n}\t"))
        for n, row in enumerate(body, 1)
    )


def _last_filled(cells: Sequence[str]) -> int:
    """Return the number of cells up to the last that is not blank."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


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
