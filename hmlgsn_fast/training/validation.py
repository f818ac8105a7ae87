"""How a model is judged on dev, by the measure that suits the labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast.config import NetworkConfig
from hmlgsn_fast.data import Pair, Pairs
from hmlgsn_fast.inference import distances
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.training import metrics
from hmlgsn_fast.training.evaluation import Predictions
from hmlgsn_fast.training.student import Student

NAMES = {"pearson": "Pearson", "auc": "AUC", "accuracy": "accuracy", "mrr": "MRR"}
# On scores in 0..1. It is twice this on cosines.
TEMPERATURE = 0.05
QUERIES_PER_STEP = 128
# On fewer dev examples, a measure that counts right answers swings by as much as training gains.
MIN_FOR_COUNTING = 500


def describe(measure: str, value: float | None) -> str:
    return f"dev {NAMES[measure]} " + ("undefined" if value is None else f"{value:.4f}")


@dataclass(frozen=True)
class PairValidation:
    pairs: list[Pair]  # labelled from 0 to 1
    score_range: tuple[float, float] = (0.0, 1.0)
    measure: str = "pearson"  # or "auc"

    @property
    def size(self) -> int:
        return len(self.pairs)

    @property
    def texts(self) -> list[str]:
        return [text for pair in self.pairs for text in (pair.left, pair.right)]

    def of_student(self, student: Student) -> tuple[float | None, float]:
        """The measure, and a smooth figure, which is NaN if training has diverged."""
        examples = student.examples(self.pairs)
        found = student.distances(examples)
        apart, scores, labels = (
            values.detach().double().cpu().numpy()
            for values in (found, student.predict(found), examples.labels)
        )
        if not np.isfinite(scores).all():
            return None, np.nan
        is_auc = self.measure == "auc"
        value = metrics.auc(-apart, labels) if is_auc else metrics.pearson(scores, labels)
        return value, -metrics.mse(scores, labels)

    def figures(self, parts: ModelParts) -> dict[str, Any]:
        figures = Predictions.of(parts, Pairs(self.pairs, (0, 1))).figures()
        low, high = self.score_range
        mse = figures["mse"] * (high - low) ** 2
        return figures | {"mse": mse, self.measure: figures.get(self.measure)}


@dataclass(frozen=True)
class RetrievalValidation:
    """Each query ranks the candidates but itself. One of its own group is a right answer."""

    queries: list[str]
    candidates: list[str]
    groups: Mapping[str, int]
    measure: str  # "accuracy" of the nearest, or "mrr": the mean of 1 / the first right one's rank

    @property
    def size(self) -> int:
        return len(self.queries)

    @property
    def texts(self) -> list[str]:
        return self.queries + self.candidates

    def of_student(self, student: Student) -> tuple[float | None, float]:
        def encode(texts: Sequence[str]) -> NDArray[np.float32]:
            return student.vectors(student.indices(texts)).cpu().numpy()

        figures, chance = self._measured(encode, student.network.config)
        return figures[self.measure], chance

    def figures(self, parts: ModelParts) -> dict[str, Any]:
        return self._measured(Encoder(parts).encode, parts.config)[0]

    @np.errstate(invalid="ignore", over="ignore")
    def _measured(
        self, encode: Callable[[Sequence[str]], NDArray[np.float32]], config: NetworkConfig
    ) -> tuple[dict[str, Any], float]:
        """The figures, and the mean chance of a right answer under the ranking loss's softmax."""
        metric = config.metric
        rows = {text: row for row, text in enumerate(dict.fromkeys(self.texts))}
        points = distances.prepared(encode(list(rows)), metric)
        groups = np.array([self.groups[text] for text in rows])
        queries, pool = (np.array([rows[t] for t in ts]) for ts in (self.queries, self.candidates))
        pool_points = points[pool]
        ranks, chances = [], []
        for start in range(0, len(queries), QUERIES_PER_STEP):
            step = queries[start : start + QUERIES_PER_STEP]
            apart = distances.pairwise(points[step], pool_points, metric).clip(min=0)
            same = groups[step, None] == groups[pool]
            is_right = same & (step[:, None] != pool)
            nearest_right = np.where(is_right, apart, np.inf).min(axis=1, keepdims=True)
            ranks.append(1 + (~same & (apart <= nearest_right)).sum(axis=1))
            odds = np.exp(
                distances.similarity(apart.astype(float), metric, config.scale) / TEMPERATURE
            )
            chances.append(
                odds.sum(axis=1, where=is_right) / odds.sum(axis=1, where=is_right | ~same)
            )
        rank = np.concatenate(ranks)
        accuracy, mrr = float((rank == 1).mean()), float((1 / rank).mean())
        chance = float(np.concatenate(chances).mean()) if np.isfinite(points).all() else np.nan
        return {"queries": len(rank), "accuracy": accuracy, "mrr": mrr}, chance


# Its `measure` is the key of its `figures` that decides which of two models is better.
Validation = PairValidation | RetrievalValidation


def is_too_coarse(validation: Validation) -> bool:
    """Whether the smooth figure decides between models, where it otherwise only settles ties."""
    return validation.measure != "pearson" and validation.size < MIN_FOR_COUNTING
