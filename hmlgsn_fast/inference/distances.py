"""The network's metrics between many vectors, in NumPy. All but `prepared` take its result."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

# Differences of this many rows stay in the second-level cache.
ROWS_PER_PASS = 512


def prepared(vectors: Matrix, metric: str) -> Matrix:
    """For a cosine, unit vectors on which an empty text has an axis of its own."""
    if metric != "cosine":
        return vectors
    points = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
    points[:, -1] = _normalize(vectors, points[:, :-1])
    return points


def is_blank(points: Matrix, metric: str) -> NDArray[np.bool_]:
    """Which rows are of texts with no tokens."""
    return points[:, -1] == 1 if metric == "cosine" else np.count_nonzero(points, axis=1) == 0


def normalized(vectors: Matrix) -> Matrix:
    """Rows of length 1. A row of zeros stays as it is."""
    _normalize(vectors, out := np.empty_like(vectors))
    return out


def _normalize(vectors: Matrix, out: Matrix) -> NDArray[np.bool_]:
    """Returns which rows are zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    if (small := norms < 1e-15).any():  # their squares underflow
        norms[small] = np.linalg.norm(vectors[small].astype(np.float64), axis=1)
    is_zero = norms == 0
    np.divide(vectors, (norms + is_zero)[:, None], out=out)
    return is_zero


def paired(left: Matrix, right: Matrix, metric: str) -> NDArray[np.float32]:
    """`HMLGSN.distance`, row by row. It keeps the digits of near neighbours."""
    apart = left - right
    if metric == "manhattan":
        return np.einsum("ij->i", np.abs(apart, out=apart))
    squares = np.einsum("ij,ij->i", apart, apart)
    if metric == "euclidean":
        return np.sqrt(squares)
    squares[apart[:, -1] != 0] = 2  # exactly, from an empty text to any other, so that they tie
    return squares / 2


def pairwise(left: Matrix, right: Matrix, metric: str) -> Matrix:
    """Every row of `left` against every row of `right`, within `rounding` of `paired`."""
    if metric == "cosine":
        products = left @ right.T
        return np.subtract(1, products, out=products)
    found = np.empty((len(left), len(right)), np.float32)
    for start in range(0, len(right), ROWS_PER_PASS):
        rows = slice(start, start + ROWS_PER_PASS)
        for index in range(len(left)):
            found[index, rows] = paired(left[index : index + 1], right[rows], metric)
    return found


def similarity(distances: NDArray[np.float64], metric: str, scale: float) -> NDArray[np.float64]:
    """`HMLGSN.similarity`."""
    return (1 - distances / 2).clip(min=0) if metric == "cosine" else np.exp(-scale * distances)


def rounding(distances: Any, width: int) -> Any:
    """A bound on the float32 error of two ways to sum `width` terms, near these distances."""
    return (1 + distances) * ((width + 4) * 2.0**-23)
