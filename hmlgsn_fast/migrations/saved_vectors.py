"""Vectors saved in format 1, before the bundled models hashed the scripts that they lack."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float32]


def encoded_again(
    blocks: Iterable[tuple[Sequence[str], Rows]],
    *,
    is_stale: Callable[[str], bool],
    encode: Callable[[Sequence[str]], Rows],
) -> Iterator[tuple[Sequence[str], Rows]]:
    """The blocks, with today's vectors for the texts whose tokens have changed."""
    for texts, vectors in blocks:
        if stale := [row for row, text in enumerate(texts) if is_stale(text)]:
            vectors[stale] = encode([texts[row] for row in stale])
        yield texts, vectors
