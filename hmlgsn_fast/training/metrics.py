"""Correlations, squared error and the measures of yes-or-no labels, with bootstrap intervals."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Metric = Callable[[Floats, Floats], float | None]

RESAMPLES = 1000
CONFIDENCE = 0.95
# Beyond this many pairs, smaller resamples are drawn and their spread is scaled by root n.
MAX_RESAMPLE = 10_000


def pearson(x: Floats, y: Floats) -> float | None:
    """None where it is undefined, because either side is constant."""
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return None
    # Saturated scores can be so small that their squares underflow.
    x, y = (x - x.mean()) / np.ptp(x), (y - y.mean()) / np.ptp(y)
    return float(np.clip(x @ y / np.sqrt((x @ x) * (y @ y)), -1, 1))


def spearman(x: Floats, y: Floats) -> float | None:
    return pearson(_ranks(x), _ranks(y))


def mse(x: Floats, y: Floats) -> float:
    return float(np.mean((x - y) ** 2))


def auc(x: Floats, y: Floats) -> float | None:
    """The chance that a yes (y is true) is above a no, counting a tie as half."""
    yes, no = np.count_nonzero(y), np.count_nonzero(y == 0)
    return float((_ranks(x)[y != 0].mean() - (yes + 1) / 2) / no) if yes and no else None


def average_precision(x: Floats, y: Floats) -> float | None:
    if not y.any():
        return None
    _, found, taken = _cuts(x, y)
    return float(np.diff(found, prepend=0) @ (found / taken) / found[-1])


def best_f1(x: Floats, y: Floats) -> tuple[float, float]:
    """The highest F1 of the rule `x >= threshold`, and a threshold midway to the next value."""
    values, found, taken = _cuts(x, y)
    f1 = 2 * found / (taken + found[-1])
    best = int(f1.argmax())
    above, below = values[best], values[min(best + 1, len(values) - 1)]
    middle = (above + below) / 2
    return float(f1[best]), float(middle if middle > below else above)


def interval(metric: Metric, x: Floats, y: Floats) -> list[float] | None:
    """The central 95% of the metric over seeded resamples of the pairs."""
    centre = metric(x, y)
    if centre is None:
        return None
    rng, size = np.random.default_rng(0), min(len(x), MAX_RESAMPLE)
    draws = (rng.integers(len(x), size=size) for _ in range(RESAMPLES))
    values = [value for rows in draws if (value := metric(x[rows], y[rows])) is not None]
    if not values:
        return None
    ends = np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return [float(centre + (end - centre) * np.sqrt(size / len(x))) for end in ends]


def _cuts(x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Each distinct value from the top, with the yeses and all items that reach it."""
    values, groups, sizes = np.unique(-x, return_inverse=True, return_counts=True)
    return -values, np.bincount(groups, y != 0).cumsum(dtype=float), sizes.cumsum(dtype=float)


def _ranks(x: Floats) -> Floats:
    """Equal values share their mean rank."""
    _, groups, sizes = np.unique(x, return_inverse=True, return_counts=True)
    ranks: Floats = (np.cumsum(sizes) - (sizes - 1) / 2)[groups]
    return ranks
