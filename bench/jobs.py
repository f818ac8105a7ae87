"""One query on an index, and deduplication, beside the NumPy products that each has to do."""

import random
from functools import partial
from typing import Any

import numpy as np

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.diagnostics.benchmark import OURS, Candidate
from hmlgsn_fast.inference.duplicates import KEPT_ROWS, NEW_ROWS

from .case import Case
from .workloads import made_up_texts

TABLE, NUMPY, THRESHOLD = "Routing and deduplication", "NumPy's part of it", 0.9

Job = tuple[SentenceSimilarity, list[str]]


def job(count: int) -> Job:
    """Texts of ten common words. A tenth of them are an earlier one with two words swapped."""
    texts, rng = made_up_texts([10] * count), random.Random(0)
    for number in range(9, count, 10):
        words = texts[rng.randrange(number)].split()
        words[4], words[5] = words[5], words[4]
        texts[number] = " ".join(words)
    return SentenceSimilarity.load("en-small"), texts


def query(name: str, job: Job) -> Candidate:
    model, (text, *corpus) = job
    if name == OURS:
        return Candidate(partial(model.index(corpus).search, text), outputs=None)
    vectors = model.encode(corpus, normalize=True)
    return Candidate(lambda: vectors @ model.encode(text)[0], outputs=None)


def deduplication(name: str, job: Job) -> Candidate:
    model, texts = job
    if name == OURS:
        return Candidate(partial(model.duplicates, texts, THRESHOLD), outputs=None)
    is_kept = np.ones(len(texts), bool)
    is_kept[[place for group in model.duplicates(texts, THRESHOLD) for place in group[1:]]] = False
    vectors = model.encode(texts, normalize=True)
    kept, out = vectors[is_kept], np.zeros(NEW_ROWS * KEPT_ROWS, np.float32)

    def products() -> None:
        """Each run of texts against itself and those kept before it, into reused memory."""
        for start in range(0, len(texts), NEW_ROWS):
            rows, earlier = vectors[start : start + NEW_ROWS], kept[: is_kept[:start].sum()]
            for block in [rows, *np.split(earlier, range(KEPT_ROWS, len(earlier), KEPT_ROWS))]:
                tile = out[: len(rows) * len(block)].reshape(len(rows), len(block))
                np.matmul(rows, block.T, out=tile)

    return Candidate(products, outputs=None)


def _case(row: str, count: int, make: Any, rounds: int) -> Case:
    makers = {name: partial(make, name) for name in (OURS, NUMPY)}
    return Case(TABLE, row, partial(job, count), makers, rounds)


CASES = [
    _case("one query on 10,000 texts", 10_001, query, 15),
    _case("encoding and deduplicating 50,000 texts", 50_000, deduplication, 1),
]
