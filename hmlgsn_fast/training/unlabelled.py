"""Texts with no labels, for a teacher to explain."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Sequence
from itertools import islice

from hmlgsn_fast._support.files import StrPath, as_path
from hmlgsn_fast.data import Pair, open_texts
from hmlgsn_fast.text.normalize import check_ordered, checked_texts
from hmlgsn_fast.training.overlap import sentence_key
from hmlgsn_fast.training.splits import sentences

logger = logging.getLogger(__name__)

# Each takes the teacher's vector and its neighbours in memory: about 5 kB.
MAX_TEXTS = 1_000_000
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")


def read(source: StrPath | Iterable[str], encoding: str | None = None) -> list[str]:
    """The texts, or a file's lines, but for blank ones."""
    if isinstance(source, str | os.PathLike):
        if as_path(source).name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES):
            raise ValueError(
                f"{os.fspath(source)} is named as a table, whose whole lines are not texts; give "
                "--unlabelled-column NAME, or in Python that column's texts"
            )
        with open_texts(source, encoding=encoding) as lines:
            return read(lines)
    check_ordered(source, "unlabelled")
    texts = checked_texts(islice(source, MAX_TEXTS + 1), "unlabelled")
    if len(texts) > MAX_TEXTS:
        raise ValueError(f"there are over {MAX_TEXTS:,} unlabelled texts; give a sample of them")
    if not (filled := [text.strip() for text in texts if text.strip()]):
        raise ValueError("there are no unlabelled texts, or all are blank")
    return filled


def unseen(texts: Sequence[str], train: Sequence[Pair], dev: Sequence[Pair]) -> list[str]:
    """Each text that no pair has, once. Learning a dev text would flatter the dev figures."""
    known = set(map(sentence_key, sentences(train, dev)))
    new: dict[str, str] = {}
    for text in texts:
        if (key := sentence_key(text)) not in known:
            new.setdefault(key, text)
    if texts:
        left_out = len(texts) - len(new)
        logger.info("%d unlabelled texts; %d more are repeats, or in the pairs", len(new), left_out)
    return list(new.values())


def digest(texts: Sequence[str]) -> str | None:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest() if texts else None
