"""Exact near-duplicates. Memory holds the vectors of the texts kept, and one tile of distances."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Iterable
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast.inference import distances
from hmlgsn_fast.inference.distances import Matrix
from hmlgsn_fast.inference.search import Scorer, best_keys, split_keys
from hmlgsn_fast.text.cuts import counting_cuts
from hmlgsn_fast.text.normalize import normalize_words

# A tile of distances takes 16 MiB.
NEW_ROWS = 1024
KEPT_ROWS = 4096
_INFINITY_BITS = 0x7F800000

# A word with its inner punctuation, and a number's sign or leading point.
_WORD = re.compile(r"(?:(?<!\w)[-\u2212]?\.?(?=\d))?\w+(?:[-.,/:]\w+)*")
_DIGIT = re.compile(r"\d")
# "hf-10" is "hf10", but "1-2" is not "12".
_HYPHEN = re.compile(r"(?<=[^\W\d])-|-(?=[^\W\d])")

Positions = NDArray[np.int64]


@counting_cuts()
def originals(
    encoder: Scorer,
    texts: list[str],
    threshold: float,
    any_numbers: bool,
    advance: Callable[[int], object],
) -> list[tuple[int, float]]:
    """For each text, the position of the one kept in its place, and their score.

    A text is kept unless it reaches `threshold` with an earlier text that was kept. So a chain of
    small changes never joins two unlike texts. Only texts of one `_kinds` can join.
    `advance` is told how many more texts are done.
    """
    limit = _largest_distance(encoder, threshold)
    metric, kinds = encoder.metric, _kinds(texts, any_numbers)
    kept: list[tuple[Positions, Matrix]] = []
    results: list[tuple[int, float]] = []
    for start in range(0, len(texts), NEW_ROWS):
        points = distances.prepared(encoder.encode(texts[start : start + NEW_ROWS]), metric)
        own = np.arange(start, start + len(points))
        found, apart = _nearest_kept(points, kinds[own], kept, kinds, metric, limit)

        close = _is_close(distances.pairwise(points, points, metric), limit, points)
        close &= np.tri(len(points), k=-1, dtype=bool) & (kinds[own, None] == kinds[own])
        is_kept = apart > limit
        for row in np.flatnonzero(close.any(axis=1)).tolist():
            if len(earlier := np.flatnonzero(close[row] & is_kept)):
                exact = distances.paired(points[row : row + 1], points[earlier], metric)
                if exact[best := exact.argmin()] < apart[row]:
                    found[row], apart[row] = own[earlier[best]], exact[best]
                    is_kept[row] = apart[row] > limit

        positions, rows = own[is_kept], points[is_kept]
        if kept and len(kept[-1][0]) + len(rows) <= KEPT_ROWS:
            last = kept.pop()
            positions, rows = np.concatenate([last[0], positions]), np.concatenate([last[1], rows])
        if len(rows):
            kept.append((positions, rows))
        found[is_kept], apart[is_kept] = own[is_kept], 0
        results += zip(found.tolist(), encoder.scores(apart).tolist(), strict=True)
        advance(len(own))
    return results


def _kinds(texts: list[str], any_numbers: bool) -> Positions:
    """For each text, the first that has the same numbers and codes. A blank one stands alone."""
    firsts: dict[tuple[str, ...], int] = {}
    kinds = np.arange(len(texts))
    for position, text in enumerate(texts):
        if plain := " ".join(normalize_words(text)):
            words = [] if any_numbers or not _DIGIT.search(plain) else _WORD.findall(plain)
            codes = sorted(_HYPHEN.sub("", word) for word in words if _DIGIT.search(word))
            kinds[position] = firsts.setdefault(tuple(codes), position)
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
