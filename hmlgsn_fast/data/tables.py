"""Delimited text. The likely dialects are tried on the first lines, and the best fit reads on."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from hmlgsn_fast.data.columns import Layout, holds_numbers
from hmlgsn_fast.data.dialects import Dialect, QuoteError, Split
from hmlgsn_fast.data.frames import Frame, find_frame, is_sts_benchmark, known_header, usual_width
from hmlgsn_fast.data.options import QUOTINGS, Options, option
from hmlgsn_fast.data.quoting import choose_quoting, could_be_several, share_wrapped
from hmlgsn_fast.data.rows import MAX_COLUMNS, SAMPLE_CHARACTERS, SAMPLE_ROWS, Record

_DELIMITERS = "\t;,|"  # on a tie the first wins: texts and decimals hold commas more often

logger = logging.getLogger(__name__)


class _Merit(NamedTuple):
    """How well a dialect reads a sample. Earlier fields count for more."""

    has_known_names: bool
    even_share: float
    has_numbers: bool
    explains_quotes: bool


def read_table(
    lines: Iterator[str], options: Options, name: str
) -> tuple[Layout, Iterator[Record]]:
    sample, _ = _take_sample(lines)
    dialect = _choose_dialect(sample, options)
    frame = find_frame(_try(dialect, sample)[0], options)
    for note in frame.notes:
        logger.info("%s: %s", name, note)
    for doubt in frame.doubts:
        warnings.warn(f"{name}: {doubt}", stacklevel=2)

    body = chain(sample[frame.first_line - 1 :], lines)
    if options.quoting or dialect.quoting == "single":
        rows = dialect.split(body, frame.first_line)
    else:
        rows = _split_settling_quotes(body, dialect, frame, name)
    return frame.layout, _records(rows, frame)


def _take_sample(lines: Iterator[str]) -> tuple[list[str], bool]:
    """Take the next lines, and say whether they were the last."""
    sample: list[str] = []
    size = rows = 0
    for line in lines:
        sample.append(line)
        size += len(line)
        rows += not line.isspace()
        if rows >= SAMPLE_ROWS or (size >= SAMPLE_CHARACTERS and (rows > 1 or line.isspace())):
            return sample, False
    return sample, True


def _try(dialect: Dialect, sample: Sequence[str]) -> tuple[list[Split], int]:
    """Return the rows that come before any misplaced quote, and how many lines are left unread."""
    rows: list[Split] = []
    try:
        rows.extend(dialect.split(sample))
    except QuoteError as error:
        return rows, len(sample) - error.line + 1
    return rows, 0


def _choose_dialect(sample: Sequence[str], options: Options) -> Dialect:
    text = "".join(sample)
    if not text.strip():
        raise ValueError("it is empty; expected rows of two texts and, if labelled, a score")
    merits = {
        dialect: merit
        for delimiter in options.delimiter or _DELIMITERS
        if delimiter in text
        for dialect in _dialects(delimiter, sample, text, options)
        if (merit := _merit(dialect, sample, options))
    }
    if not merits:
        raise ValueError(
            f"it does not split into 2 to {MAX_COLUMNS:,} columns; expected two texts in each row. "
            f"If they are there, give {option('delimiter')}"
        )
    best = max(merits, key=merits.__getitem__)
    rivals = {dialect.delimiter for dialect, merit in merits.items() if merit == merits[best]}
    if len(rivals) > 1 and "\t" not in rivals and not merits[best].has_numbers:
        raise ValueError(
            f"the delimiter could be {' or '.join(map(repr, sorted(rivals)))}; "
            f"give {option('delimiter')}"
        )
    return best


def _dialects(delimiter: str, sample: Sequence[str], text: str, options: Options) -> list[Dialect]:
    """Return the dialects that are worth a trial, the likeliest first."""
    plain = Dialect(delimiter, "none")
    if options.quoting:
        quotings = [options.quoting]
    else:
        signs = {"backslash": '\\"', "single": "'"}
        quotings = [quoting for quoting in QUOTINGS if signs.get(quoting, "") in text]
        if share_wrapped(sample, plain, "'") > 0.5:
            quotings.insert(0, "single")
    lines = [line.strip() for line in sample if delimiter in line]
    padded = delimiter != " " and all(_is_padded(line, delimiter) for line in lines)
    return [Dialect(delimiter, quoting, padded) for quoting in quotings]


def _is_padded(line: str, delimiter: str) -> bool:
    """Tell whether spaces follow the delimiters, leaving aside what is quoted."""
    unquoted = '"'.join(line.split('"')[::2]) + " "
    spaces = unquoted.count(delimiter + " ")
    return 0 < spaces == unquoted.count(delimiter) - unquoted.count(f'"{delimiter}"')


def _merit(dialect: Dialect, sample: Sequence[str], options: Options) -> _Merit | None:
    rows, unread = _try(dialect, sample)
    top = known_header(rows, options)
    rows = rows[top:]
    width = usual_width(rows) if top is None else len(rows[0].cells)
    if not 2 <= width <= MAX_COLUMNS:
        return None
    # Texts seldom hold tabs, so ragged rows do not count against them.
    is_ragged = dialect.delimiter == "\t"
    even = sum(len(row.cells) == width or (is_ragged and len(row.cells) > 1) for row in rows)
    cells = [row.cells for row in rows[:100]]
    return _Merit(
        top is not None or is_sts_benchmark(cells[0]),
        even / (len(rows) + unread),
        width > 2 and any(holds_numbers(cells, place) for place in range(width)),
        not any(cell.startswith('"') for cell in chain(*cells)) or dialect.quoting != "none",
    )


def _split_settling_quotes(
    lines: Iterator[str], dialect: Dialect, frame: Frame, name: str
) -> Iterator[Split]:
    """Put off the choice of quoting until the first quote, however late that comes."""
    for number, line in enumerate(lines, frame.first_line):
        if '"' in line:
            yield from _split_quoted(chain([line], lines), number, dialect, frame, name)
            return
        cells = dialect.cells(line)
        if any(map(str.strip, cells)):
            yield Split(number, cells, [line])


def _split_quoted(
    lines: Iterator[str], number: int, dialect: Dialect, frame: Frame, name: str
) -> Iterator[Split]:
    sample, is_all = _take_sample(lines)
    dialect = replace(dialect, quoting=choose_quoting(sample, is_all, dialect, frame))
    has_warned = False
    for row in dialect.split(chain(sample, lines), number):
        if not has_warned and could_be_several(row, dialect, frame):
            doubt = QuoteError(
                row.line, f"a quote joins {len(row.lines)} lines that could each be a row"
            )
            # Without scores, any quoted text with a comma and a line break may look like this.
            if frame.layout.score is not None or dialect.delimiter == "\t":
                raise doubt
            warnings.warn(f"{name}: {doubt}", stacklevel=2)
            has_warned = True
        yield row


def _records(rows: Iterator[Split], frame: Frame) -> Iterator[Record]:
    names = frame.layout.names
    # Joined files repeat their header. With no score to tell by, such a row may be a pair.
    repeated_header = None if frame.layout.score is None else frame.header
    for line, cells, _ in rows:
        if len(cells) != len(names):
            if fault := frame.fault(cells):
                raise ValueError(f"line {line}: {fault}")
            cells = cells + [""] * (len(names) - len(cells))
        if cells != repeated_header:
            yield line, dict(zip(names, cells, strict=False))
