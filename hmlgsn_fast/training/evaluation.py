"""A model's scores against labels, beside those of a plain mean of its word vectors."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast.data import Classes, Pair, Pairs
from hmlgsn_fast.data.classes import class_of_cell
from hmlgsn_fast.inference.distances import normalized
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.training import metrics, overlap
from hmlgsn_fast.training.metrics import Floats

MOST_CONFUSED = 10
BASELINE_FIGURES = ("pearson", "spearman", "auc", "average_precision", "f1")

Rows = NDArray[np.bool_] | slice
ALL = slice(None)


@dataclass(frozen=True)
class Predictions:
    """A model's output for labelled pairs. Scores are on the labels' scale."""

    labels: Floats
    scores: Floats
    distances: Floats
    score_range: tuple[float, float]

    @classmethod
    def of(cls, parts: ModelParts, pairs: Pairs) -> Self:
        encoder = Encoder(parts)
        distances = encoder.distances([p.left for p in pairs], [p.right for p in pairs])
        low, high = pairs.score_range
        scores = low + (high - low) * encoder.scores(distances)
        labels = np.array([p.score for p in pairs], float)
        return cls(labels, scores, distances.astype(float), (low, high))

    @property
    def is_binary(self) -> bool:
        return is_binary(self.labels.tolist(), self.score_range)

    @property
    def yes(self) -> Floats:
        """1 where the label is the top of its scale, else 0."""
        return (self.labels == self.score_range[1]).astype(float)

    @property
    def unit_scores(self) -> Floats:
        """In 0..1, as `score` gives them."""
        low, high = self.score_range
        return (self.scores - low) / (high - low)

    def figures(self, rows: Rows = ALL) -> dict[str, Any]:
        figures: dict[str, Any] = {"pairs": len(self.labels[rows])}
        figures |= {name: metric(x[rows], y[rows]) for name, metric, x, y in self._measures()}
        if self.is_binary:
            best = metrics.best_f1(self.unit_scores[rows], self.yes[rows])
            figures["f1"], figures["threshold"] = best
        return figures

    def intervals(self, rows: Rows = ALL) -> dict[str, Any]:
        return {
            name: metrics.interval(metric, x[rows], y[rows])
            for name, metric, x, y in self._measures()
        }

    def _measures(self) -> list[tuple[str, metrics.Metric, Floats, Floats]]:
        # Ranks come from distances: far pairs keep their order after their scores underflow.
        measures: list[tuple[str, metrics.Metric, Floats, Floats]] = [
            ("pearson", metrics.pearson, self.scores, self.labels),
            ("spearman", metrics.spearman, -self.distances, self.labels),
            ("mse", metrics.mse, self.scores, self.labels),
        ]
        if self.is_binary:
            measures.append(("auc", metrics.auc, -self.distances, self.yes))
            measures.append(
                ("average_precision", metrics.average_precision, -self.distances, self.yes)
            )
        return measures


def is_binary(labels: Iterable[float | None], score_range: tuple[float, float]) -> bool:
    """Whether the labels are the two ends of their scale, and nothing else."""
    return set(labels) == set(score_range)


def evaluate(parts: ModelParts, pairs: Pairs) -> dict[str, Any]:
    """Figures as plain JSON values. A correlation that is undefined is None."""
    return evaluate_in_full(parts, pairs)[0]


def evaluate_in_full(parts: ModelParts, pairs: Pairs) -> tuple[dict[str, Any], Predictions]:
    given, pairs = len(pairs), labelled(on_scale(pairs, parts.score_range))
    predictions = Predictions.of(parts, pairs)
    runs = chunked(pairs, lambda pair: len(pair.left) + len(pair.right))
    cosines = np.concatenate([_mean_cosines(parts.lexicon, run) for run in runs])
    baseline = replace(predictions, scores=cosines, distances=-cosines)

    def report(rows: Rows) -> dict[str, Any]:
        plain = baseline.figures(rows)
        return {
            **predictions.figures(rows),
            "intervals": predictions.intervals(rows),
            "baseline": {name: plain[name] for name in BASELINE_FIGURES if name in plain},
        }

    genres = np.array([pair.genre or "" for pair in pairs], dtype=object)
    result = {
        **report(ALL),
        "genres": {genre: report(genres == genre) for genre in sorted(set(genres) - {""})},
        "score_range": list(pairs.score_range),
        "unlabelled": given - len(pairs),
        "seen_in_training": overlap.count_seen(pairs, parts),
    }
    if result["seen_in_training"]:
        warnings.warn(
            f"{pairs.name}: the model was trained on {result['seen_in_training']:,} of these "
            f"{len(pairs):,} pairs, so its figures here flatter it",
            stacklevel=2,
        )
    if result["pearson"] is None:
        cause = (
            "every pair has the same label"
            if np.ptp(predictions.labels) == 0
            else "the model gives every pair the same score"
        )
        warnings.warn(f"{pairs.name}: {cause}, so there is no correlation to report", stacklevel=2)
    return result, predictions


def evaluate_classes(encoder: Encoder, classes: Classes) -> dict[str, Any]:
    """Figures of the router on a file's classes. Macro F1 is over the classes in the file."""
    router, wanted = encoder.router(), classes.labels
    if not wanted:
        raise ValueError(f"{classes.name} has no texts with labels")
    known = {class_of_cell(label): label for label in router.labels}
    found = [class_of_cell(label) for label, _ in encoder.predict(classes.texts)]
    names = classes.spellings | known
    if unknown := [names[label] for label in wanted if label not in known]:
        warnings.warn(
            f"{classes.name}: {len(unknown):,} of {len(wanted):,} texts are in classes that the "
            f"model does not have, such as {unknown[0]!r}; they count as wrong",
            stacklevel=2,
        )
    cells, sizes, given = Counter(zip(wanted, found, strict=True)), Counter(wanted), Counter(found)
    confused = [
        {"label": names[label], "predicted": names.get(other), "texts": count}
        for (label, other), count in cells.most_common()
        if label != other
    ]
    return {
        "texts": len(wanted),
        "accuracy": sum(cells[c, c] for c in sizes) / len(wanted),
        "macro_f1": sum(2 * cells[c, c] / (sizes[c] + given[c]) for c in sizes) / len(sizes),
        "confused": confused[:MOST_CONFUSED],
    }


def labelled(pairs: Pairs) -> Pairs:
    """The pairs that have a score, with a count of those that do not."""
    kept = pairs.labelled()
    if not kept:
        raise ValueError(f"{pairs.name} has no labelled pairs; each needs a score beside its texts")
    if skipped := len(pairs) - len(kept):
        message = f"{pairs.name}: skipped {skipped:,} of {len(pairs):,} pairs, which have no score"
        warnings.warn(message, stacklevel=3)
    return kept


def on_scale(pairs: Pairs, score_range: tuple[float, float]) -> Pairs:
    """Pairs whose scale was only guessed take this one, if their labels fit it and it is narrower.

    A file scored 1 to 5 is read as 0 to 5 unless a model or a training file knows better.
    """
    low, high = score_range
    fits = all(pair.score is None or low <= pair.score <= high for pair in pairs)
    if pairs.range_stated or not fits or high > pairs.score_range[1]:
        return pairs
    return Pairs(pairs, score_range, pairs.name, range_stated=False)


def _mean_cosines(lexicon: Lexicon, pairs: list[Pair]) -> Floats:
    with warnings.catch_warnings(action="ignore"):  # scoring the same texts has warned already
        means = lexicon.means([p.left for p in pairs] + [p.right for p in pairs])
    return np.einsum("ij,ij->i", *np.split(normalized(means), 2)).astype(float)
