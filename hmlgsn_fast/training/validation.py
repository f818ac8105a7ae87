"""How a model is judged on dev, by the measure that suits the labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast.data import Pair, Pairs
from hmlgsn_fast.inference import distances
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.training import metrics
from hmlgsn_fast.training.evaluation import Predictions
from hmlgsn_fast.training.student import Student

NAMES = {"pearson": "Pearson", "auc": "AUC", "accuracy": "accuracy", "mrr": "MRR"}
QUERIES_PER_STEP = 128


class Validation(Protocol):
    @property
    def measure(self) -> str:
        """The key of `figures` that decides which of two models is better."""

    @property
    def texts(self) -> list[str]: ...

    def of_student(self, student: Student) -> tuple[float | None, float]:
        """The measure, and a figure that settles its ties, or is NaN if training has diverged."""

    def figures(self, parts: ModelParts) -> dict[str, Any]: ...


def describe(measure: str, value: float | None) -> str:
    return f"dev {NAMES[measure]} " + ("undefined" if value is None else f"{value:.4f}")


@dataclass(frozen=True)
class PairValidation:
    pairs: list[Pair]  # labelled from 0 to 1
    score_range: tuple[float, float] = (0.0, 1.0)
    measure: str = "pearson"  # or "auc"

    @property
    def texts(self) -> list[str]:
        return [text for pair in self.pairs for text in (pair.left, pair.right)]

    def of_student(self, student: Student) -> tuple[float | None, float]:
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
    def texts(self) -> list[str]:
        return self.queries + self.candidates

    def of_student(self, student: Student) -> tuple[float | None, float]:
        def encode(texts: Sequence[str]) -> NDArray[np.float32]:
            return student.vectors(student.indices(texts)).cpu().numpy()

        figures, margin = self._measured(encode, student.network.config.metric)
        return figures[self.measure], margin

    def figures(self, parts: ModelParts) -> dict[str, Any]:
        return self._measured(Encoder(parts).encode, parts.network.config.metric)[0]

    @np.errstate(invalid="ignore", over="ignore")
    def _measured(
        self, encode: Callable[[Sequence[str]], NDArray[np.float32]], metric: str
    ) -> tuple[dict[str, Any], float]:
        rows = {text: row for row, text in enumerate(dict.fromkeys(self.texts))}
        points = distances.prepared(encode(list(rows)), metric)
        groups = np.array([self.groups[text] for text in rows])
        queries, pool = (np.array([rows[t] for t in ts]) for ts in (self.queries, self.candidates))
        pool_points = points[pool]
        ranks, margins = [], []
        for start in range(0, len(queries), QUERIES_PER_STEP):
            step = queries[start : start + QUERIES_PER_STEP]
            apart = distances.pairwise(points[step], pool_points, metric).clip(min=0)
            same = groups[step, None] == groups[pool]
            right = np.where(same & (step[:, None] != pool), apart, np.inf).min(axis=1)
            wrong = np.where(same, np.inf, apart)
            ranks.append(1 + (wrong <= right[:, None]).sum(axis=1))
            margins.append(np.arctan2(wrong.min(axis=1), right))  # bounded, and free of scale
        rank = np.concatenate(ranks)
        accuracy, mrr = float((rank == 1).mean()), float((1 / rank).mean())
        margin = float(np.concatenate(margins).mean()) if np.isfinite(points).all() else np.nan
        return {"queries": len(rank), "accuracy": accuracy, "mrr": mrr}, margin
