"""Exact nearest neighbours in one pass over a corpus, in memory that does not grow with it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hmlgsn_fast.inference.encoder import Encoder
from hmlgsn_fast.storage.vectors import Block

# With a block of 4,096 rows, the keys of this many queries take 8 MiB.
QUERIES_PER_STEP = 256
_INDEX_BITS = 32
_INDEX_MASK = (1 << _INDEX_BITS) - 1


class Hit(NamedTuple):
    """A text of the corpus, its position there (from 0), and its score against the query."""

    position: int
    score: float
    text: str


def nearest(
    encoder: Encoder, queries: Sequence[str], corpus: Iterable[Block], k: int
) -> list[list[Hit]]:
    """The k nearest texts for each query, best first. A tie goes to the earlier text."""
    metric = encoder.parts.network.config.metric
    steps = torch.from_numpy(encoder.encode(queries)).to(encoder.device).split(QUERIES_PER_STEP)
    best = [step.new_empty((len(step), 0), dtype=torch.int64) for step in steps]
    texts: dict[int, str] = {}
    start = 0
    for block_texts, vectors in corpus:
        block = torch.from_numpy(vectors).to(encoder.device)
        for index, step in enumerate(steps):
            keys = torch.cat([best[index], _keys(_distances(step, block, metric), start)], dim=1)
            best[index] = keys.topk(min(k, keys.shape[1]), largest=False).values
        kept = (torch.cat(best) & _INDEX_MASK).unique().tolist()
        texts = {at: texts[at] if at < start else block_texts[at - start] for at in kept}
        start += len(block_texts)

    keys = torch.cat(best).cpu()
    scores = encoder.scores((keys >> _INDEX_BITS).int().view(torch.float32).numpy())
    return [
        [Hit(at, score, texts[at]) for at, score in zip(*row, strict=True)]
        for row in zip((keys & _INDEX_MASK).tolist(), scores.tolist(), strict=True)
    ]


def with_array_rows(
    vectors: NDArray[np.floating], chunks: Iterable[Sequence[str]], *, width: int
) -> Iterator[Block]:
    """Each chunk of texts with its rows of `vectors`."""
    if vectors.ndim != 2 or vectors.shape[1] != width:
        raise ValueError(f"vectors has shape {vectors.shape}, but this model's are {width} wide")
    start = 0
    for texts in chunks:
        rows = np.array(vectors[start : start + len(texts)], np.float32)
        if len(rows) < len(texts):
            raise ValueError(f"vectors has {len(vectors)} rows, but the corpus has more texts")
        if not np.isfinite(rows).all():
            raise ValueError("vectors holds NaN or infinity")
        start += len(texts)
        yield texts, rows
    if start != len(vectors):
        raise ValueError(f"vectors has {len(vectors)} rows, but the corpus has {start} texts")


def _distances(queries: Tensor, block: Tensor, metric: str) -> Tensor:
    """`HMLGSN.distance` for all pairs, without its [queries, block, width] temporary."""
    if metric == "cosine":
        # In float64, which neither TF32 nor autocast rounds.
        cosines = F.normalize(queries.double()) @ F.normalize(block.double()).T
        both_empty = ~queries.any(dim=1, keepdim=True) & ~block.any(dim=1)
        return (1 - cosines).float().clamp_(0, 2).masked_fill_(both_empty, 0)
    # The matrix-product form of the Euclidean distance loses the digits of near neighbours.
    power = 1 if metric == "manhattan" else 2
    return torch.cdist(queries, block, power, compute_mode="donot_use_mm_for_euclid_dist")


def _keys(distances: Tensor, start: int) -> Tensor:
    """Integers that sort by distance, then position: non-negative floats sort as their bits do."""
    positions = torch.arange(start, start + distances.shape[1], device=distances.device)
    return distances.view(torch.int32).long() << _INDEX_BITS | positions
