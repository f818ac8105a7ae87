"""The public text that `en-small` learns from. NOTICE has each source's terms."""

import csv
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

SPACE_BEFORE = re.compile(r" (?=[.,;:!?%)]|n't|'(?:s|re|ve|ll|d|m)\b)|(?<=[($]) |`` ?| ?''")
ENTAILS, SAME, DIFFERS = "entails", "same", "differs"
LAYOUTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


class Row(NamedTuple):
    """Two sentences, and how the first relates to the second."""

    left: str
    right: str
    relation: str


def read(folder: Path) -> dict[str, list[Row]]:
    """Each corpus by name. A sentence that stands alone is paired with itself."""
    return {name: read_one(folder, name) for name in LAYOUTS}


def read_one(folder: Path, name: str) -> list[Row]:
    if not (rows := list(_pairs(folder / name, LAYOUTS[name]))):
        raise FileNotFoundError(f"{folder / name} holds no text; run `make data`")
    return rows


def detokenized(text: str) -> str:
    return SPACE_BEFORE.sub("", " ".join(text.split()).replace(" - ", "-")).strip()


def _rows(folder: Path, pattern: str, quoted: bool) -> Iterator[list[str]]:
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    for path in sorted(folder.rglob(pattern)):
        with path.open(encoding="utf-8", newline="") as file:
            yield from csv.reader(file, delimiter="\t", quoting=quoting)  # type: ignore[arg-type]


def _pairs(folder: Path, layout: dict[str, Any]) -> Iterator[Row]:
    files = (_rows(folder, pattern, layout.get("quoted", False)) for pattern in layout["files"])
    for parts in zip(*files, strict=True):
        cells = [cell for part in parts for cell in part]
        if cells[0] != layout.get("skip"):
            left, right = (detokenized(cells[column]) for column in layout["sentences"])
            labelled = "label" in layout and layout["labels"].get(cells[layout["label"]])
            yield Row(left, right, labelled or layout["relation"])
