"""Distances to scores by kernel regression, as in the 2018 paper, kept strictly decreasing."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

KNOTS = 64
# Bandwidths to cross-validate, in standard deviations of the distances.
BANDWIDTHS = np.geomspace(0.15, 3.0, 10)
# Regression is quadratic in the pairs, so more than this many are averaged in groups first.
MAX_POINTS = 1000
# The share of the curve that is a plain slope, so that a flat stretch never ties two distances.
SLOPE = 0.002


@dataclass(frozen=True)
class Calibration:
    """Straight lines through knots, from a score of 1 at distance 0 down towards 0."""

    distances: tuple[float, ...]
    scores: tuple[float, ...]

    def __post_init__(self) -> None:
        x, y = np.asarray(self.distances), np.asarray(self.scores)
        if not (
            len(x) == len(y) >= 2
            and np.isfinite(x).all()
            and x[0] == 0
            and (np.diff(x) > 0).all()
            and (np.diff(y) <= 0).all()
            and 0 <= y[-1] <= y[0] <= 1
        ):
            raise ValueError(
                "a calibration needs two or more distances that rise from 0, "
                "and as many scores that fall within 0 to 1"
            )

    def __call__(self, distances: ArrayLike) -> Floats:
        """Scores in 0..1. Past the last knot they fall as 1 / distance, which never underflows."""
        x = np.asarray(distances, dtype=np.float64)
        last = self.distances[-1]
        scores: Floats = np.interp(x, self.distances, self.scores) * last / np.maximum(x, last)
        return scores

    @classmethod
    def fit(cls, distances: ArrayLike, labels: ArrayLike) -> Self:
        """Local linear regression of labels in 0..1, with a leave-one-out choice of bandwidth."""
        x, y = np.asarray(distances, dtype=np.float64), np.asarray(labels, dtype=np.float64)
        if x.ndim != 1 or x.shape != y.shape:
            raise ValueError(f"expected a label per distance, got shapes {x.shape} and {y.shape}")
        if not (np.isfinite(x).all() and ((y >= 0) & (y <= 1)).all()):
            raise ValueError("calibration needs finite distances, and labels from 0 to 1")
        x = x.clip(min=0)  # 1 - cosine can round to just below zero
        if len(np.unique(x)) < 2:
            raise ValueError("calibration needs pairs at two or more different distances")

        knots = np.unique(np.quantile(x[x > 0], np.linspace(0, 1, KNOTS)))
        bandwidths = BANDWIDTHS * x.std()
        x, y = _binned(x, y)
        errors = [np.mean((_regress(x, y, x, h, leave_out=True) - y) ** 2) for h in bandwidths]
        curve = _regress(x, y, knots, bandwidths[np.argmin(errors)]).clip(0, 1)

        # Halfway between the nearest falling curves below and above.
        curve = (np.minimum.accumulate(curve) + np.maximum.accumulate(curve[::-1])[::-1]) / 2
        curve = (1 - SLOPE) * curve + SLOPE * (1 - knots / (2 * knots[-1]))
        return cls((0.0, *knots.tolist()), (1.0, *curve.tolist()))

    def to_dict(self) -> dict[str, list[float]]:
        return {"distances": list(self.distances), "scores": list(self.scores)}

    @classmethod
    def from_dict(cls, knots: Any) -> Self:
        try:
            return cls(tuple(map(float, knots["distances"])), tuple(map(float, knots["scores"])))
        except (KeyError, TypeError, OverflowError) as error:
            raise ValueError("a calibration needs lists of 'distances' and 'scores'") from error


def _binned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    if len(x) <= MAX_POINTS:
        return x, y
    groups = np.array_split(np.argsort(x, kind="stable"), MAX_POINTS)
    return np.array([x[g].mean() for g in groups]), np.array([y[g].mean() for g in groups])


def _regress(x: Floats, y: Floats, at: Floats, bandwidth: float, leave_out: bool = False) -> Floats:
    """The height at each of `at` of a line fitted under a Gaussian kernel centred there."""
    offsets = (x - at[:, None]) / bandwidth
    squares = offsets**2
    if leave_out:
        np.fill_diagonal(squares, np.inf)
    weights = np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * offsets).sum(axis=1)
    offsets -= centre[:, None]
    # The ridge flattens the line where the kernel covers a single distance.
    slope = (weights * offsets) @ y / ((weights * offsets**2).sum(axis=1) + 1e-3)
    heights: Floats = weights @ y - slope * centre
    return heights
