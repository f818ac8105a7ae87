"""Rows of results, streamed as a table to a file or to standard output."""

import csv
import gzip
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from hmlgsn_fast._support.files import atomic_file
from hmlgsn_fast._support.formulas import escaped
from hmlgsn_fast._support.printable import printable
from hmlgsn_fast.cli import binary_tables
from hmlgsn_fast.cli.records import Record, as_text, cells_of

TEXT_FORMATS = ("csv", "tsv", "jsonl", "json")
FORMATS = (*TEXT_FORMATS, *binary_tables.WRITERS)
# A file of such a name would not open, and may replace one that does.
_UNWRITTEN = (
    *("xls", "xlsb", "xlsm", "ods", "numbers", "pq", "arrow", "feather", "orc", "avro"),
    *("npy", "npz", "h5", "pkl", "db", "sqlite", "zip", "bz2", "xz", "zst"),
)

Writer = Callable[[Sequence[str], Iterable[Record]], None]  # takes the header and the rows


def format_of(path: str | None, default: str) -> str:
    """The format that a file's name asks for, looking past a final .gz."""
    suffix = _suffix(path)
    return {"ndjson": "jsonl"}.get(suffix, suffix if suffix in FORMATS else default)


def format_like(source: str) -> str:
    """The default for results that carry the rows of this input."""
    return "jsonl" if "json" in format_of(source, "csv") else "csv"


def unused(names: Iterable[str], taken: Sequence[str]) -> list[str]:
    """Each name, or the first of name_2, name_3... that the input does not have."""
    suffixes = ["", *(f"_{number}" for number in range(2, len(taken) + 2))]
    return [next(name + end for end in suffixes if name + end not in taken) for name in names]


def joined(first: Record, second: Record, line: int) -> dict[str, Any]:
    """A row's cells and its results. A JSON key can first appear after the columns are named."""
    both = {**first, **second}
    if len(both) < len(first) + len(second):
        shared = first.keys() & second.keys()
        raise ValueError(f"line {line}: its key {min(shared)!r} would be lost; rename it")
    return both


def rounded(score: float) -> float:
    """Six significant digits: as many as float32 vectors support, however small the score."""
    return float(f"{score:.6g}")


def writer(path: str | None, asked: str | None, *, default: str, escape: bool) -> Writer:
    """In the format `asked` for, or that of the name. What cannot be written is refused now."""
    suffix, kind = _suffix(path), asked or format_of(path, default)
    if suffix in _UNWRITTEN:
        raise ValueError(f"{path}: .{suffix} cannot be written; use .{', .'.join(FORMATS)}")
    if suffix in binary_tables.WRITERS and kind != suffix:
        raise ValueError(f"{path} is named as {suffix}, but --format is {kind}; change one")
    if kind in binary_tables.WRITERS:
        binary_tables.library(kind)
        if path in (None, "-") and sys.stdout.isatty():
            raise ValueError(f"{kind} cannot be shown on a terminal; give --output FILE")
    return partial(write_table, path, kind=kind, escape=escape)


def write_table(
    path: str | None,
    header: Sequence[str],
    records: Iterable[Record],
    *,
    kind: str,
    escape: bool = True,
) -> None:
    """Write to `path` whole or not at all; to standard output if it is None or "-"."""
    if kind in binary_tables.WRITERS:
        with _binary_output(path) as stream:
            binary_tables.WRITERS[kind](stream, header, records)
        return
    with _text_output(path) as file:
        # A terminal obeys control characters, and a spreadsheet runs formulas.
        safe = printable if file.isatty() else str if kind == "lines" else escaped
        shown = safe if escape else str
        if kind in ("json", "jsonl"):
            _write_json(file, records, is_array=kind == "json")
        elif kind == "lines":  # of the one column, with no header
            file.writelines(shown(as_text(record[header[0]])) + "\n" for record in records)
        else:
            _write_delimited(file, header, records, "\t" if kind == "tsv" else ",", shown)


def _write_json(file: TextIO, records: Iterable[Record], is_array: bool) -> None:
    # ASCII on a terminal, which obeys some control characters that JSON leaves bare.
    lines = map(json.JSONEncoder(ensure_ascii=file.isatty(), default=str).encode, records)
    if not is_array:
        file.writelines(line + "\n" for line in lines)
        return
    file.write("[")
    file.writelines((",\n" if index else "\n") + line for index, line in enumerate(lines))
    file.write("\n]\n")


def _write_delimited(
    file: TextIO,
    header: Sequence[str],
    records: Iterable[Record],
    delimiter: str,
    shown: Callable[[str], str],
) -> None:
    plain = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    # Before Python 3.13, `csv` leaves a carriage return bare unless lines end in one.
    quoted = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in chain([header], cells_of(header, records)):
        cells = [*map(shown, map(as_text, row))]
        line = delimiter.join(cells)
        if "\r" in line:
            quoted.writerow(cells)
        elif not line or '"' in line or "\n" in line or line.count(delimiter) >= len(cells):
            plain.writerow(cells)
        else:  # nothing to quote, which `csv` is slow to find
            file.write(line + "\n")


def _suffix(path: str | None) -> str:
    return Path((path or "").lower().removesuffix(".gz")).suffix[1:]


@contextmanager
def _text_output(path: str | None) -> Iterator[TextIO]:
    if path is None or path == "-":
        # A pipe's reader needs every character, whichever of them the locale has.
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        yield sys.stdout
        return
    # JSON can hold half a surrogate pair, which UTF-8 cannot; its escape is valid JSON again.
    with (
        _binary_output(path) as stream,
        io.TextIOWrapper(stream, "utf-8", "backslashreplace", newline="") as file,
    ):
        yield file


@contextmanager
def _binary_output(path: str | None) -> Iterator[BinaryIO]:
    if path is None or path == "-":
        yield sys.stdout.buffer
        return
    with ExitStack() as stack:
        file: Any = stack.enter_context(atomic_file(path))
        if path.lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        yield file
