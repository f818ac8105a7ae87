"""Rows of results, streamed as CSV, TSV, JSON Lines or JSON to a file or to standard output."""

import csv
import gzip
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from hmlgsn_fast._support.files import atomic_file
from hmlgsn_fast._support.formulas import escaped
from hmlgsn_fast._support.printable import printable

FORMATS = ("csv", "tsv", "jsonl", "json")

Record = Mapping[str, Any]
Writer = Callable[[Sequence[str], Iterable[Record]], None]  # takes the header and the rows


def format_of(path: str | None, default: str) -> str:
    """The format that a file's name asks for, looking past a final .gz."""
    suffix = Path((path or "").lower().removesuffix(".gz")).suffix[1:]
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


def write_table(
    path: str | None,
    header: Sequence[str],
    records: Iterable[Record],
    *,
    kind: str,
    escape: bool = True,
) -> None:
    """Write to `path` whole or not at all; to standard output if it is None or "-"."""
    with _text_output(path) as file:
        # A terminal obeys control characters, and a spreadsheet runs formulas.
        safe = printable if file.isatty() else str if kind == "lines" else escaped
        shown = safe if escape else str
        if kind in ("json", "jsonl"):
            _write_json(file, records, is_array=kind == "json")
        elif kind == "lines":  # of the one column, with no header
            file.writelines(shown(_as_text(record[header[0]])) + "\n" for record in records)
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
    columns = {name: name for name in header}
    for number, record in enumerate(chain([columns], records)):
        if not record.keys() <= columns.keys():
            raise ValueError(
                f"row {number} has a column {min(record.keys() - columns.keys())!r} that the first "
                "rows lack, so the header has no place for it; use --format jsonl"
            )
        cells = [*map(shown, map(_as_text, map(record.get, header)))]
        line = delimiter.join(cells)
        if "\r" in line:
            quoted.writerow(cells)
        elif not line or '"' in line or "\n" in line or line.count(delimiter) >= len(cells):
            plain.writerow(cells)
        else:  # nothing to quote, which `csv` is slow to find
            file.write(line + "\n")


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return repr(cell)
    if isinstance(cell, int | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None else str(cell)  # Parquet has decimals too


@contextmanager
def _text_output(path: str | None) -> Iterator[TextIO]:
    if path is None or path == "-":
        # A pipe's reader needs every character, whichever of them the locale has.
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        yield sys.stdout
        return
    with ExitStack() as stack:
        file: Any = stack.enter_context(atomic_file(path))
        if path.lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        # JSON can hold half a surrogate pair, which UTF-8 cannot; its escape is valid JSON again.
        yield stack.enter_context(io.TextIOWrapper(file, "utf-8", "backslashreplace", newline=""))
