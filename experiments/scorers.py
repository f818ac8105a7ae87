"""Our models and their peers behind one signature, so that all are measured alike."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hmlgsn_fast.data import Pair, Pairs
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.training import metrics, teacher
from hmlgsn_fast.training.evaluation import mean_vector_cosines
from hmlgsn_fast.training.metrics import Floats

Scorer = Callable[[Sequence[str], Sequence[str]], Floats]


def of_model(parts: ModelParts) -> Scorer:
    encoder = Encoder(parts)
    return lambda left, right: encoder.scores(encoder.distances(left, right))


def of_mean(lexicon: Lexicon) -> Scorer:
    return lambda left, right: mean_vector_cosines(lexicon, Pairs(map(Pair, left, right), (0, 1)))


def of_transformer(name: str) -> Scorer:
    load = functools.cache(lambda: teacher.load(name))

    def cosines(left: Sequence[str], right: Sequence[str]) -> Floats:
        rows = {text: row for row, text in enumerate(dict.fromkeys([*left, *right]))}
        vectors = teacher.embed(load(), list(rows)).double()
        first, second = (vectors[[rows[text] for text in side]] for side in (left, right))
        return (first * second).sum(dim=1).numpy()

    return cosines


def unit_means(lexicon: Lexicon, texts: Sequence[str]) -> Tensor:
    tokens = lexicon.tokenize(texts)
    ids, lengths = torch.from_numpy(tokens.ids), torch.from_numpy(tokens.lengths)
    table = torch.from_numpy(lexicon.rows(range(lexicon.size)))
    return F.normalize(F.embedding_bag(ids, table, lengths.cumsum(0) - lengths), dim=1)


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
