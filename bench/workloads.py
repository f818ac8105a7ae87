"""The batches that the paper's model and its peers are timed on."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import hmlgsn_fast as hf

from .case import Unavailable

DATA = Path(os.environ.get("DATA") or "data")
FEATURES, GROUPS, WIDTHS, HIDDEN = 300, 16, (3, 5, 7), 50
LAYER_FLOP = 2 * sum(WIDTHS) * GROUPS * FEATURES  # for each real word
GRU_FLOP = 2 * 2 * 3 * HIDDEN * (FEATURES + GROUPS + HIDDEN)

# How many sentences of SICK's training file have 3, 4, ... 32 words.
_SICK_COUNTS = np.array([
    6, 230, 419, 1158, 1201, 1222, 868, 807, 725, 588, 422, 384, 325, 148, 178,
    84, 100, 44, 42, 17, 9, 6, 5, 4, 3, 3, 0, 0, 0, 2,
])  # fmt: skip


def sick_lengths(count: int, seed: int = 0) -> list[int]:
    shares = _SICK_COUNTS / _SICK_COUNTS.sum()
    return (3 + np.random.default_rng(seed).choice(len(shares), count, p=shares)).tolist()


def public_sentences(name: str) -> list[str]:
    """Both sides of each pair of a file in `DATA`, in turn."""
    if not (DATA / name).is_file():
        raise Unavailable(f"needs {DATA / name}; run `make data`")
    return [text for pair in hf.load_pairs(DATA / name) for text in (pair.left, pair.right)]


@dataclass(frozen=True)
class Workload:
    name: str
    word_counts: list[int]
    features: int = FEATURES

    @cached_property
    def lengths(self) -> Tensor:
        return torch.tensor(self.word_counts)

    @cached_property
    def is_real(self) -> Tensor:
        return (torch.arange(max(self.word_counts)) < self.lengths[:, None])[:, :, None]

    @cached_property
    def x(self) -> Tensor:
        """Zeros in the padding, so that peers need no mask."""
        generator = torch.Generator().manual_seed(0)
        shape = *self.is_real.shape[:2], self.features
        return torch.randn(shape, generator=generator) / 4 * self.is_real

    def sorted_batches(self, size: int = 64) -> list[tuple[Tensor, Tensor]]:
        """Batches of like length, longest first and hardly padded: the peers' best case."""
        parts = self.lengths.argsort(descending=True, stable=True).split(size)
        return [(self.x[rows, : self.lengths[rows[0]]], self.lengths[rows]) for rows in parts]


ONE = Workload("one sentence of 10 words", [10])
SMALL = Workload("128 sentences", sick_lengths(128))
LARGE = Workload("1,024 sentences", sick_lengths(1024))
LONG = Workload("64 x 128 words, no padding", [128] * 64)
TENFOLD = Workload("10,240 sentences", LARGE.word_counts * 10)
