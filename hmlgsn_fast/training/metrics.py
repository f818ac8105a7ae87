"""Pearson's r, Spearman's rho and squared error, with bootstrap intervals."""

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


def _ranks(x: Floats) -> Floats:
    """Equal values share their mean rank."""
    _, groups, sizes = np.unique(x, return_inverse=True, return_counts=True)
    ranks: Floats = (np.cumsum(sizes) - (sizes - 1) / 2)[groups]
    return ranks
