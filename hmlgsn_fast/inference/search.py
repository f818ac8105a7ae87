"""Exact nearest neighbours in one pass over a corpus, in memory that does not grow with it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, islice
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.spool import spooled
from hmlgsn_fast.inference import distances
from hmlgsn_fast.inference.distances import Matrix
from hmlgsn_fast.storage.vectors import Block

# With a block of 4,096 rows, the distances of this many queries take 4 MiB.
QUERIES_PER_STEP = 256
_FEW_TIES = 64  # for each query, which take less time to measure than to look for
_POSITION_BITS = 32
_POSITION_MASK = (1 << _POSITION_BITS) - 1

# Integers that sort by distance, then position: non-negative floats sort as their bits do.
Keys = NDArray[np.int64]
Query = TypeVar("Query", bound=str)


class Scorer(Protocol):
    """What search and deduplication need of a model."""

    @property
    def metric(self) -> str: ...

    def encode(self, texts: Sequence[str]) -> Matrix: ...

    def scores(self, apart: Matrix) -> NDArray[np.float64]: ...


class Hit(NamedTuple):
    """A text of the corpus, its position there (from 0), and its score against the query."""

    position: int
    score: float
    text: str


class Searchable(NamedTuple):
    """A block of the corpus without its blank texts, which are never hits."""

    positions: Sequence[int]  # in the corpus
    texts: Sequence[str]
    points: Matrix


def searchable(corpus: Iterable[Block], metric: str) -> Iterator[Searchable]:
    """The vectors of `corpus` are those of `distances.prepared`."""
    start = 0
    for texts, points in corpus:
        rows = np.flatnonzero(~distances.is_blank(points, metric)).tolist()
        if len(rows) == len(texts):
            yield Searchable(range(start, start + len(texts)), texts, points)
        elif rows:
            positions = [start + row for row in rows]
            yield Searchable(positions, [texts[row] for row in rows], points[rows])
        start += len(texts)


def nearest(
    encoder: Scorer, queries: Sequence[str], corpus: Iterable[Searchable], k: int
) -> list[list[Hit]]:
    """The k nearest texts for each query, best first, and none for a blank.

    A tie goes to the earlier text.
    """
    if operator.index(k) < 1:
        raise ValueError(f"k is {k}, but must be 1 or more")
    points = distances.prepared(encoder.encode(queries), encoder.metric)
    is_blank = distances.is_blank(points, encoder.metric).tolist()
    if is_blank == [False]:
        return [_nearest_to_one(encoder, points, corpus, k)]
    found = iter(_nearest_to_many(encoder, points[~np.array(is_blank, bool)], corpus, k))
    return [[] if blank else next(found) for blank in is_blank]


def nearest_in_chunks(
    encoder: Scorer, chunks: Iterable[list[Query]], corpus: Iterable[Searchable], k: int
) -> Iterator[tuple[Query, list[Hit]]]:
    """As `nearest`, in memory that grows with neither side. The corpus is still read once."""
    chunks = iter(chunks)
    ahead = list(islice(chunks, 2))
    with spooled(corpus) if len(ahead) > 1 else nullcontext(corpus) as blocks:
        for queries in chain(ahead or [[]], chunks):
            yield from zip(queries, nearest(encoder, queries, blocks, k), strict=True)


def _nearest_to_many(
    encoder: Scorer, points: Matrix, corpus: Iterable[Searchable], k: int
) -> list[list[Hit]]:
    metric = encoder.metric
    best = np.empty((len(points), 0), np.int64)
    kept: dict[int, tuple[int, str]] = {}  # the position and text of each row that is in `best`
    start = 0
    for positions, texts, block in corpus:
        found = np.empty((len(points), min(k, len(block))), np.int64)
        for first in range(0, len(points), QUERIES_PER_STEP):
            step = slice(first, first + QUERIES_PER_STEP)
            estimates = distances.pairwise(points[step], block, metric)
            found[step] = best_keys(points[step], block, estimates, metric, found.shape[1]) + start
        best = np.sort(np.concatenate([best, found], axis=1))[:, :k] if start else found
        kept = {
            row: kept[row] if row < start else (positions[row - start], texts[row - start])
            for row in set((best & _POSITION_MASK).ravel().tolist())
        }
        start += len(texts)

    def hit(row: int, score: float) -> Hit:
        position, text = kept[row]
        return Hit(position, score, text)

    apart, rows = split_keys(best)
    ranked = zip(rows.tolist(), encoder.scores(apart).tolist(), strict=True)
    return [list(map(hit, own_rows, scores)) for own_rows, scores in ranked]


def _nearest_to_one(
    encoder: Scorer, point: Matrix, corpus: Iterable[Searchable], k: int
) -> list[Hit]:
    """The same in lists: after a product has emptied the caches, each NumPy call is slow."""
    metric = encoder.metric
    best: list[tuple[float, int, str]] = []
    for positions, texts, block in corpus:
        estimates, count = distances.pairwise(point, block, metric), min(k, len(block))
        (ordered := estimates[0].copy()).partition(count - 1)
        kth = ordered.item(count - 1)
        [columns] = (estimates[0] <= kth + 2 * distances.rounding(kth, block.shape[1])).nonzero()
        if len(columns) > count + _FEW_TIES:
            columns = split_keys(best_keys(point, block, estimates, metric, count)[0])[1]
        apart = distances.paired(point, block.take(columns, axis=0), metric).tolist()
        found = zip(apart, columns.tolist(), strict=True)
        best = sorted(best + [(d, positions[at], texts[at]) for d, at in found])[:k]
    scores = encoder.scores(np.array([found[0] for found in best], np.float32)).tolist()
    return [Hit(at, score, text) for (_, at, text), score in zip(best, scores, strict=True)]


def best_keys(queries: Matrix, block: Matrix, estimates: Matrix, metric: str, k: int) -> Keys:
    """The k nearest rows of `block` for each query, in order.

    A matrix product rounds by the shape of its arguments, and loses the digits of near neighbours.
    So `estimates` only pick the rows that could be among the best, and those are measured again.
    """
    kth = np.partition(estimates, k - 1)[:, k - 1 : k]
    could_be = estimates <= kth + 2 * distances.rounding(kth, block.shape[1])
    # Finding copies takes as long as measuring them for one query.
    if len(queries) > 1 and np.count_nonzero(could_be) > len(queries) * (k + _FEW_TIES):
        _drop_late_ties(could_be, block, k)
    rows, columns = np.divmod(np.flatnonzero(could_be), len(block))
    apart = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), distances.ROWS_PER_PASS):
        part = slice(start, start + distances.ROWS_PER_PASS)
        apart[part] = distances.paired(queries[rows[part]], block[columns[part]], metric)
    keys = apart.view(np.int32).astype(np.int64) << _POSITION_BITS | columns
    firsts = rows.searchsorted(np.arange(len(queries)))
    return keys[np.lexsort((keys, rows))[firsts[:, None] + np.arange(k)]]


def _drop_late_ties(could_be: NDArray[np.bool_], block: Matrix, k: int) -> None:
    """Of the copies of one row, leave each query only the first k."""
    copy_of = np.arange(len(block))
    firsts: dict[bytes, int] = {}
    for column in np.flatnonzero(could_be.any(axis=0)).tolist():
        copy_of[column] = firsts.setdefault(block[column].tobytes(), column)
    for row in could_be:
        columns = np.flatnonzero(row)
        kinds = copy_of[columns]
        order = kinds.argsort(kind="stable")
        row[columns[order[k:][kinds[order[k:]] == kinds[order[:-k]]]]] = False


def split_keys(keys: Keys) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Their distances and positions."""
    return (keys >> _POSITION_BITS).astype(np.int32).view(np.float32), keys & _POSITION_MASK


def checked_vectors(vectors: NDArray[np.generic], width: int, name: str = "vectors") -> Matrix:
    _check_shape(vectors, width, name)
    with np.errstate(over="ignore"):
        rows = np.array(vectors, np.float32, order="C")
        # Distances square these values, so their squares must be finite too.
        if not np.isfinite(np.einsum("ij,ij->i", rows, rows)).all():
            raise ValueError(f"{name} holds NaN or infinity, or values too large for float32")
    return rows


def with_array_rows(
    vectors: NDArray[np.floating], chunks: Iterable[Sequence[str]], *, width: int
) -> Iterator[Block]:
    """Each chunk of texts with its rows of `vectors`."""
    _check_shape(vectors, width, "vectors")
    start = 0
    for texts in chunks:
        rows = checked_vectors(vectors[start : start + len(texts)], width)
        if len(rows) < len(texts):
            raise ValueError(f"vectors has {len(vectors)} rows, but the corpus has more texts")
        start += len(texts)
        yield texts, rows
    if start != len(vectors):
        raise ValueError(f"vectors has {len(vectors)} rows, but the corpus has {start} texts")


def _check_shape(vectors: NDArray[np.generic], width: int, name: str) -> None:
    if vectors.dtype.kind in "US":
        raise TypeError(f"{name} holds texts; expected the vectors that `encode` gives for them")
    if vectors.ndim != 2 or vectors.shape[1] != width:
        raise ValueError(f"{name} has shape {vectors.shape}, but this model's are {width} wide")
