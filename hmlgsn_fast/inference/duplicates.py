"""Texts that repeat an earlier one: in their wording, or by a model's score.

The second is exact too. Memory holds the vectors of the texts kept, and one tile of distances.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast.inference import distances
from hmlgsn_fast.inference.distances import Matrix
from hmlgsn_fast.inference.search import Scorer, best_keys, split_keys
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.text.wording import codes, without_shared_passages, wording

# A tile of distances takes 16 MiB.
NEW_ROWS = 1024
KEPT_ROWS = 4096
_INFINITY_BITS = 0x7F800000

Positions = NDArray[np.int64]


class Original(NamedTuple):
    """The text that is kept in another's place, and their score. One wording counts as 1."""

    position: int
    score: float


def same_originals(texts: Iterable[str]) -> list[Original]:
    """For each text, the first that has its wording. A blank one stands alone."""
    firsts: dict[str, int] = {}
    return [
        Original(firsts.setdefault(words, position) if words else position, 1.0)
        for position, words in enumerate(map(wording, texts))
    ]


def near_originals(
    encoder: Scorer,
    lexicon: Lexicon,
    texts: list[str],
    *,
    threshold: float,
    any_numbers: bool,
    advance: Callable[[int], object],
) -> list[Original]:
    """As `same_originals`, and texts that the model understands also join by their scores.

    `advance` is told how many more texts are done.
    """
    limit = _largest_distance(encoder, threshold)
    same = same_originals(texts)
    firsts = [at for at, original in enumerate(same) if original.position == at]
    is_understood = lexicon.is_understood([texts[at] for at in firsts])
    positions = np.array(firsts, np.int64)[is_understood].tolist()
    advance(len(texts) - len(positions))

    compared = [texts[at] for at in positions]
    kinds = _kinds(compared, lexicon, any_numbers)
    near = {
        at: Original(positions[row], score)
        for at, (row, score) in zip(
            positions, _joined(encoder, compared, kinds, limit, advance), strict=True
        )
    }
    return [near.get(original.position, original) for original in same]


def _joined(
    encoder: Scorer,
    texts: list[str],
    kinds: Positions,
    limit: np.float32,
    advance: Callable[[int], object],
) -> Iterator[tuple[int, float]]:
    """For each text, the one kept in its place and their score.

    A text is kept unless it is within `limit` of the nearest earlier text of its kind that was
    kept. So a chain of small changes never joins two unlike texts.
    """
    metric = encoder.metric
    kept: list[tuple[Positions, Matrix]] = []
    for start in range(0, len(texts), NEW_ROWS):
        points = distances.prepared(encoder.encode(texts[start : start + NEW_ROWS]), metric)
        own = np.arange(start, start + len(points))
        found, apart = _nearest_kept(points, kinds[own], kept, kinds, metric, limit)

        close = _is_close(distances.pairwise(points, points, metric), limit, points)
        close &= np.tri(len(points), k=-1, dtype=bool) & (kinds[own, None] == kinds[own])
        is_kept = np.ones(len(points), bool)
        for row in np.flatnonzero(close.any(axis=1) | (apart <= limit)).tolist():
            if len(earlier := np.flatnonzero(close[row] & is_kept)):
                exact = distances.paired(points[row : row + 1], points[earlier], metric)
                if exact[best := exact.argmin()] < apart[row]:
                    found[row], apart[row] = own[earlier[best]], exact[best]
            if apart[row] <= limit:
                pair = texts[start + row], texts[found[row]]
                is_kept[row] = not _is_near_in_the_rest(encoder, *pair, limit)

        positions, rows = own[is_kept], points[is_kept]
        if kept and len(kept[-1][0]) + len(rows) <= KEPT_ROWS:
            last = kept.pop()
            positions, rows = np.concatenate([last[0], positions]), np.concatenate([last[1], rows])
        if len(rows):
            kept.append((positions, rows))
        found[is_kept], apart[is_kept] = own[is_kept], 0
        yield from zip(found.tolist(), encoder.scores(apart).tolist(), strict=True)
        advance(len(own))


def _is_near_in_the_rest(encoder: Scorer, one: str, other: str, limit: np.float32) -> bool:
    """A text's vector is an average, so a shared footer makes any two texts near."""
    rests = without_shared_passages(one, other)
    if rests is None or not any(rests):
        return True
    if not all(rests):
        return False
    points = distances.prepared(encoder.encode(rests), encoder.metric)
    return bool(distances.paired(points[:1], points[1:], encoder.metric)[0] <= limit)


def _kinds(texts: list[str], lexicon: Lexicon, any_numbers: bool) -> Positions:
    """For each text, the first with the same of what a score misses.

    That is its numbers and codes, and its words in letters or symbols that the table lacks.
    """
    knows = functools.cache(lexicon.knows)
    firsts: dict[Hashable, int] = {}
    kinds = np.arange(len(texts))
    for position, text in enumerate(texts):
        words = [] if text.isascii() else wording(text).split()
        unknown = tuple(word for word in words if not (word.isascii() or knows(word)))
        kinds[position] = firsts.setdefault((() if any_numbers else codes(text), unknown), position)
    return kinds


def _nearest_kept(
    points: Matrix,
    own_kinds: Positions,
    kept: Iterable[tuple[Positions, Matrix]],
    kinds: Positions,
    metric: str,
    limit: np.float32,
) -> tuple[Positions, NDArray[np.float32]]:
    """Positions and distances, which are right wherever the distance is within `limit`."""
    found, apart = np.full(len(points), -1), np.full(len(points), np.inf, np.float32)
    for positions, block in kept:
        estimates = distances.pairwise(points, block, metric)
        rows = np.flatnonzero(_is_close(estimates.min(axis=1), limit, points))
        estimates = np.where(own_kinds[rows, None] == kinds[positions], estimates[rows], np.inf)
        is_close = _is_close(estimates.min(axis=1), limit, points)
        rows = rows[is_close]
        keys = best_keys(points[rows], block, estimates[is_close], metric, 1)
        exact, columns = split_keys(keys[:, 0])
        is_nearer = exact < apart[rows]
        rows = rows[is_nearer]
        found[rows], apart[rows] = positions[columns[is_nearer]], exact[is_nearer]
    return found, apart


def _is_close(estimates: Matrix, limit: np.float32, points: Matrix) -> NDArray[np.bool_]:
    return estimates <= limit + distances.rounding(limit, points.shape[1])


def _largest_distance(encoder: Scorer, threshold: float) -> np.float32:
    """That still scores `threshold`, by bisection: non-negative floats sort as their bits do."""
    if not (isinstance(threshold, Real) and 0 < threshold <= 1):
        raise ValueError(f"the threshold is {threshold!r}, but must be above 0 and at most 1")

    def as_float(bits: int) -> NDArray[np.float32]:
        return np.array([bits], np.int32).view(np.float32)

    def is_below(bits: int) -> bool:
        return bool(encoder.scores(as_float(bits))[0] < threshold)

    return as_float(bisect.bisect_left(range(1, _INFINITY_BITS), True, key=is_below))[0]
