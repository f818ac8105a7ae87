"""The public text that `en-small` learns from. NOTICE has each source's terms."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SPACE_BEFORE = re.compile(r" (?=[.,;:!?%)]|n't|'(?:s|re|ve|ll|d|m)\b)|(?<=[($]) |`` ?| ?''")
ENTAILS, SAME, DIFFERS, OTHER = "entails", "same", "differs", "other"


class Row(NamedTuple):
    """Two sentences, and how the first relates to the second."""

    left: str
    right: str
    relation: str


def read(folder: Path) -> dict[str, list[Row]]:
    """Each corpus by name. A sentence that stands alone is paired with itself."""
    corpora = {}
    for name, reader in READERS.items():
        rows = [Row(detokenized(a), detokenized(b), kind) for a, b, kind in reader(folder / name)]
        if not rows:
            raise FileNotFoundError(f"{folder / name} holds no text; run `make data`")
        corpora[name] = rows
    return corpora


def detokenized(text: str) -> str:
    return SPACE_BEFORE.sub("", " ".join(text.split()).replace(" - ", "-")).strip()


def _rows(folder: Path, pattern: str, *, quoted: bool = False) -> Iterator[list[str]]:
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    for path in sorted(folder.rglob(pattern)):
        with path.open(encoding="utf-8", newline="") as file:
            yield from csv.reader(file, delimiter="\t", quoting=quoting)  # type: ignore[arg-type]


def _inference(premise: str, hypothesis: str, label: str) -> Row:
    return Row(premise, hypothesis, ENTAILS if label == "entailment" else OTHER)


def _snli(folder: Path) -> Iterator[Row]:
    columns = (_rows(folder, f"{name}.*") for name in ("s1", "s2", "labels"))
    return (_inference(*a, *b, *label) for a, b, label in zip(*columns, strict=True))


def _wiki_nli(folder: Path) -> Iterator[Row]:
    rows = (row for row in _rows(folder, "train.tsv", quoted=True) if row[0] != "index")
    return (_inference(row[8], row[9], row[11]) for row in rows)


def _mqr(folder: Path) -> Iterator[Row]:
    return (Row(row[4], row[5], SAME) for row in _rows(folder, "*.tsv", quoted=True) if row[0])


def _paws(folder: Path) -> Iterator[Row]:
    rows = (row for row in _rows(folder, "dev.tsv") if row[0] != "id")
    return (Row(left, right, SAME if label == "1" else DIFFERS) for _, left, right, label in rows)


def _negation(folder: Path) -> Iterator[Row]:
    rows = (row for row in _rows(folder, "*.tsv", quoted=True) if row[0] != "sentence")
    return (Row(claim, refutation, DIFFERS) for claim, refutation in rows)


def _questions(folder: Path) -> Iterator[Row]:
    return (Row(question, question, OTHER) for question, _ in _rows(folder, "train.tsv"))


READERS = {
    "snli": _snli,
    "wiki-nli": _wiki_nli,
    "mqr": _mqr,
    "paws": _paws,
    "negation": _negation,
    "questions": _questions,
}
