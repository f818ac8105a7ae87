"""Entry points: load all pairs or classes, or stream pairs or texts."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

from hmlgsn_fast._support.chunks import Item
from hmlgsn_fast._support.decoding import decode, within_limit
from hmlgsn_fast._support.files import StrPath
from hmlgsn_fast._support.streams import name_of, open_bytes, peek
from hmlgsn_fast.data import binary_tables
from hmlgsn_fast.data.classes import Classes, class_of_cell
from hmlgsn_fast.data.columns import Layout
from hmlgsn_fast.data.json_values import json_values, looks_like_json
from hmlgsn_fast.data.options import Options, option
from hmlgsn_fast.data.pairs import Pairs
from hmlgsn_fast.data.records import read_records, rows_of_json, rows_of_object
from hmlgsn_fast.data.rows import Record, Rows, Table
from hmlgsn_fast.data.scores import DEFAULT_RANGES, infer_range
from hmlgsn_fast.data.tables import read_table, take_sample
from hmlgsn_fast.data.texts import Column, texts_of

logger = logging.getLogger(__name__)


def load_pairs(
    source: StrPath | Iterable[Any],
    *,
    score_range: Sequence[float] | None = None,
    columns: str | Sequence[str | int] | None = None,
    delimiter: str | None = None,
    quoting: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> Pairs:
    """Read sentence pairs. Whatever is not given is detected from the content.

    Args:
        source: a CSV, TSV, JSON Lines, JSON, Parquet or xlsx file, gzipped or not; "-" for standard
            input; a list of tuples or dicts; a pandas frame; or a Hugging Face dataset.
        score_range: the lowest and highest label of the scale. Otherwise that of a known format,
            or else 0 to 1 or 0 to 5, whichever fits.
        columns: the left text, the right text and perhaps the score, or a triplet's negative, by
            name or by position from 1.
        delimiter: one character, or "tab".
        quoting: "double" (as in CSV), "none", "backslash" or "single".
        header: whether the first row names the columns.
        encoding: any of Python's text encodings.

    Raises:
        ValueError: the data is damaged or ambiguous. The message names the line and the remedy.
        TypeError: a Python object holds something other than a str where a text should be.
    """
    options = Options(score_range, columns, delimiter, quoting, header, encoding)
    if isinstance(source, str | os.PathLike):
        with _open_records(source, options) as table:
            return _collect(Rows(*table, options.score_range))
    if isinstance(source, Pairs) and score_range is None:
        return source
    layout, records = read_records(rows_of_object(source), options, "pairs[{}]")
    return _collect(Rows("pairs", layout, records, options.score_range, in_file=False))


@contextmanager
def open_pairs(path: StrPath, **options: Any) -> Iterator[Rows]:
    """Stream a file's rows in bounded memory. The options are those of `load_pairs`.

    Labels are checked against a range only if it is given, or is that of a known format.
    """
    with _open_records(path, checked := Options(**options)) as table:
        yield Rows(*table, checked.score_range)


@contextmanager
def open_texts(path: StrPath, *, encoding: str | None = None) -> Iterator[Iterator[str]]:
    """Stream a text for each line. Blank lines are kept, so that results line up with the file."""
    name = name_of(path)
    with open_bytes(path) as stream:
        signature, stream = peek(stream, binary_tables.SIGNATURE_BYTES)
        if binary_tables.reader_of(signature):
            raise ValueError(
                f"{name}: this is Parquet, a workbook or a zip archive, not lines of text; "
                "a table needs --column NAME, --input-column NAME for the queries of search, "
                "or --unlabelled-column NAME in train"
            )
        lines = within_limit(decode(stream, encoding, name))
        yield _iter_prefixing_errors(name, (line.rstrip("\r\n") for line in lines))


@contextmanager
def open_column(path: StrPath, column: str | Sequence[str], **options: Any) -> Iterator[Column]:
    """Stream a table's column, or several joined, in the formats and options of `load_pairs`."""
    checked = Options.for_columns([column] if isinstance(column, str) else column, **options)
    with _open_records(path, checked) as (name, layout, records):
        columns = [layout.names[index] for index in layout.asked]
        texts = texts_of(name, layout.names, columns, records)
        yield Column(layout.names, columns[0] if len(columns) == 1 else None, texts)


def load_classes(path: StrPath, columns: Sequence[str], **options: Any) -> Classes:
    """Read a column of texts and a column of labels, of any case and spacing."""
    with _open_records(path, Options.for_columns(columns, **options)) as (name, layout, records):
        if layout.left == layout.right:
            raise ValueError(f"{name}: the texts and the labels are one column; name two")
        texts = list(texts_of(name, layout.names, [layout.names[layout.left]], records))
    cells = [text.cells.get(layout.names[layout.right]) for text in texts]
    classes = Classes.of(list(map(str, texts)), map(class_of_cell, cells), name)
    for cell in cells:
        written = cell.strip() if type(cell) is str else cell
        classes.spellings.setdefault(class_of_cell(cell), written)
    return classes


@contextmanager
def _open_records(
    path: StrPath, options: Options
) -> Iterator[tuple[str, Layout, Iterator[Record]]]:
    name = name_of(path)
    with open_bytes(path) as stream, ExitStack() as stack:
        with _prefix_errors(name):
            signature, stream = peek(stream, binary_tables.SIGNATURE_BYTES)
            if read := binary_tables.reader_of(signature):
                # These formats are read from their end, and a pipe has none yet.
                shutil.copyfileobj(stream, copy := stack.enter_context(tempfile.TemporaryFile()))
                layout, records = read(copy, options, name)
            else:
                layout, records = _read_text(decode(stream, options.encoding, name), options, name)
        yield name, layout, _iter_prefixing_errors(name, records)


def _read_text(lines: Iterator[str], options: Options, name: str) -> Table:
    head, _ = take_sample(lines)
    lines = chain(head, lines)
    if options.delimiter is None and looks_like_json("".join(head)):
        return read_records(rows_of_json(json_values(lines)), options, "line {}")
    return read_table(within_limit(lines), options, name)


def _collect(rows: Rows) -> Pairs:
    stated = rows.score_range
    rows.score_range = stated or DEFAULT_RANGES[-1]  # so that each row is checked as it is read
    items = [row.pair for row in rows]
    scores = [pair.score for pair in items if pair.score is not None]
    pairs = Pairs(items, stated or infer_range(scores), rows.name, range_stated=bool(stated))
    pairs._unread = rows.layout.unread
    if scores and not stated:
        column = rows.header[rows.layout.score or 0]
        logger.info(
            "%s: taking the scores in %r to run from %g to %g; for another scale, give %s",
            *(rows.name, column, *pairs.score_range, option("score_range")),
        )
    return pairs


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    """Prefix a reader's errors with the file's name."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _iter_prefixing_errors(name: str, items: Iterator[Item]) -> Iterator[Item]:
    with _prefix_errors(name):
        yield from items
