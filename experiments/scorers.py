"""Our models and their peers behind one signature, so that all are measured alike."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from experiments.datasets import MINILM
from hmlgsn_fast.data import Pair
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.training import metrics, teacher
from hmlgsn_fast.training.metrics import Floats

Scorer = Callable[[Sequence[str], Sequence[str]], Floats]
# From texts to unit vectors.
Encode = Callable[[Sequence[str]], NDArray[np.float32]]


def cosines(encode: Encode) -> Scorer:
    return lambda left, right: np.einsum("ij,ij->i", encode(left), encode(right), dtype=float)


def means(lexicon: Lexicon) -> Encode:
    return lambda texts: unit_means(lexicon, texts).numpy()


def transformer(name: str) -> Encode:
    """It is slow, so it encodes each text once."""
    model, known = teacher.load(name), dict[str, NDArray[np.float32]]()

    def encode(texts: Sequence[str]) -> NDArray[np.float32]:
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, teacher.embed(model, new).numpy(), strict=True))
        return np.array([known[text] for text in texts])

    return encode


def unit_means(lexicon: Lexicon, texts: Sequence[str]) -> Tensor:
    return F.normalize(torch.from_numpy(lexicon.means(texts)), dim=1)


def peer_encoders() -> dict[str, Encode]:
    return {"WordLlama": means(Lexicon.default()), "MiniLM": transformer(MINILM)}


def correlations(score: Scorer, pairs: Sequence[Pair]) -> dict[str, Any]:
    """Pearson and Spearman, and Pearson by genre, under the names that `evaluate` uses."""
    scores = score([pair.left for pair in pairs], [pair.right for pair in pairs])
    labels = np.array([pair.score for pair in pairs], float)
    genres = np.array([pair.genre or "" for pair in pairs])
    return {
        "pearson": metrics.pearson(scores, labels),
        "spearman": metrics.spearman(scores, labels),
        "genres": {
            genre: {"pearson": metrics.pearson(scores[genres == genre], labels[genres == genre])}
            for genre in sorted(set(genres.tolist()) - {""})
        },
    }
