"""Where a table's titles end, whether it has a header, and what a row of its body must be like."""

import re
import reprlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from hmlgsn_fast.data.columns import Layout, find_layout, holds_numbers, is_header, names_score
from hmlgsn_fast.data.dialects import Split
from hmlgsn_fast.data.options import Options, option
from hmlgsn_fast.data.rows import MAX_COLUMNS
from hmlgsn_fast.data.scores import is_blank, is_number

MAX_TITLE_ROWS = 50

_STSB_GENRE = re.compile(r"main-(news|captions|forums?)")
_STSB_NAMES = ("genre", "source", "year", "id", "score", "sentence1", "sentence2", "from1", "from2")
_STSB = Layout(_STSB_NAMES, left=5, right=6, score=4, genre=0, source=1, score_range=(0.0, 5.0))
_LIKE_A_SENTENCE = re.compile(r"\w[.!?]\s*$|^(\s*+\S++){6}")


@dataclass
class Frame:
    layout: Layout
    first_line: int  # of the body
    header: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def fault(self, cells: Sequence[str]) -> str | None:
        """Say what is wrong with a row's number of cells, if anything.

        Editors trim trailing delimiters, so a row may stop once it has given both texts.
        """
        layout, count = self.layout, len(cells)
        width = len(layout.names)
        if count == width:
            return None
        if count > width:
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
        if self.fault(cells):
            return False
        score = self.layout.score
        if score is None or self._lacks_score(len(cells)):
            return True
        return is_blank(cells[score]) or is_number(cells[score]) or cells == self.header

    def _lacks_score(self, count: int) -> bool:
        return self.layout.score is not None and self.layout.score >= count


def is_sts_benchmark(cells: Sequence[str]) -> bool:
    return len(cells) >= 7 and _STSB_GENRE.fullmatch(cells[0]) is not None


def usual_width(rows: Sequence[Split]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (width > 1, counts[width], width), default=0)


def known_header(rows: Sequence[Split], options: Options) -> int | None:
    """Return the place of a header with known names, unless it lies among the data."""
    if options.header is not False:
        for place, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
            if 2 <= len(row.cells) <= MAX_COLUMNS and is_header(row.cells, options.columns):
                as_full = any(_filled(above) >= _filled(row) for above in rows[:place])
                return None if as_full and not names_score(row.cells) else place
    return None


def find_frame(rows: Sequence[Split], options: Options) -> Frame:
    """Work out the frame from a table's first rows, of which there is at least one."""
    if not options.header and (frame := _frame_of_sts_benchmark(rows, options.columns)):
        return frame

    notes, doubts = [], []
    width = usual_width(rows)
    top = known_header(rows, options)
    has_header = top is not None
    if top is None:
        titles = rows[: min(MAX_TITLE_ROWS, len(rows) - 1)]
        top = next((i for i, row in enumerate(titles) if not _is_title(row, width)), len(titles))
        has_header = _seems_header(rows[top:]) if options.header is None else options.header
        if options.header is None and has_header:
            notes.append(f"taking line {rows[top].line} as the header")
        elif options.header is None and _could_be_header(rows[top:]):
            doubts.append(
                f"line {rows[top].line} is read as a pair; if it names the columns, "
                f"give {option('header')}"
            )
    for title in rows[:top]:
        is_sure = has_header and _filled(title) < _filled(rows[top])
        (notes if is_sure else doubts).append(_skipping(title))

    body = [row.cells for row in rows[top + has_header :]]
    if not has_header:
        layout = find_layout(None, body, width, options.columns)
        return Frame(layout, rows[top].line, None, notes, doubts)
    header = rows[top].cells
    if body and all(
        len(row) == len(header) + 1 and row[0] == str(n) for n, row in enumerate(body, 1)
    ):
        header = ["", *header]  # R leaves the column of row numbers unnamed
    layout = find_layout(header, [row for row in body if row != header], width, options.columns)
    return Frame(layout, rows[top].line + len(rows[top].lines), header, notes, doubts)


def _frame_of_sts_benchmark(rows: Sequence[Split], columns: Sequence[str] | None) -> Frame | None:
    top = next((i for i, row in enumerate(rows[:MAX_TITLE_ROWS]) if _filled(row) > 4), 0)
    if not is_sts_benchmark(rows[top].cells):
        return None
    layout = find_layout(_STSB_NAMES, [], 0, columns) if columns else _STSB
    return Frame(layout, rows[top].line, doubts=list(map(_skipping, rows[:top])))


def _skipping(title: Split) -> str:
    return f"skipping line {title.line} as a title: {reprlib.repr(title.lines[0].strip())}"


def _filled(row: Split) -> int:
    return sum(not is_blank(cell) for cell in row.cells)


def _is_title(row: Split, width: int) -> bool:
    is_lone_text = _filled(row) == 1 and not any(map(is_number, row.cells))
    return is_lone_text and (len(row.cells) == 1 or width > 2)


def _seems_header(rows: Sequence[Split]) -> bool:
    """Recognise unknown names: they stand above a column of numbers, and are not sentences."""
    top, body = rows[0].cells, [row.cells for row in rows[1:]]
    if len(top) > 2 and top in (
        list(map(str, range(len(top)))),
        ["", *map(str, range(len(top) - 1))],
    ):
        return True  # pandas numbers columns that have no names
    if len(top) < 3 or any(is_number(cell) or _LIKE_A_SENTENCE.search(cell) for cell in top):
        return False
    above_numbers = (holds_numbers(body, place) for place, cell in enumerate(top) if cell.strip())
    return any(above_numbers) or (names_score(top) and all(map(str.strip, top)))


def _could_be_header(rows: Sequence[Split]) -> bool:
    """With no column of numbers, single words above sentences are all that there is to go by."""
    is_terse = [all(" " not in c.strip() and not is_number(c) for c in row.cells) for row in rows]
    return len(rows) > 1 and is_terse[0] and not any(is_terse[1:])
