"""A linear head over a model's vectors, which gives each text a class and a confidence."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.arrays import Arrays, require
from hmlgsn_fast.inference.distances import Matrix, normalized

LABEL_TYPES = (str, int, float, bool)


class Prediction(NamedTuple):
    """A text's class, or None if it is blank or was rejected, and a confidence in 0..1."""

    label: Hashable | None
    confidence: float


class Candidate(NamedTuple):
    """One of a text's likeliest classes."""

    label: Hashable | None
    confidence: float
    probability: float


@dataclass(frozen=True, eq=False)
class Router:
    labels: Sequence[Hashable]
    weight: Matrix  # [classes, features]
    bias: Matrix
    centres: Matrix  # the direction of each class's mean features
    cut: float = 0.0  # a confidence below it is rejected
    held_out: int = 0  # the number of texts that the cut was chosen on

    def classify(self, features: Matrix) -> tuple[NDArray[np.intp], Matrix]:
        """Each row's class, and its cosine with that class's centre.

        The head's probability only compares classes, so it can be high for a text in none of them.
        """
        classes = self._logits(features).argmax(axis=1)
        return classes, self._confidences(features, classes)

    def probabilities(self, features: Matrix) -> NDArray[np.float64]:
        """[rows, classes]. A row adds up to 1, but a blank text's is zeros."""
        logits = self._logits(features).astype(np.float64)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True) * features.any(axis=1, keepdims=True)

    def predict(self, features: Matrix, reject: bool) -> list[Prediction]:
        classes, confidences = self.classify(features)
        has_label = self._has_label(features, confidences, reject)
        found = zip(classes.tolist(), confidences.tolist(), has_label.tolist(), strict=True)
        return [
            Prediction(self.labels[best] if is_labelled else None, confidence)
            for best, confidence, is_labelled in found
        ]

    def candidates(self, features: Matrix, top: int, reject: bool) -> list[list[Candidate]]:
        """Each row's likeliest classes, from that of `predict` on; or one with no label."""
        probabilities = self.probabilities(features)
        rows = np.arange(len(features))
        ranks = []
        for _ in range(min(top, len(self.labels))):
            classes = probabilities.argmax(axis=1)
            labels = [self.labels[number] for number in classes.tolist()]
            confidences = self._confidences(features, classes).tolist()
            ranks.append(map(Candidate, labels, confidences, probabilities[rows, classes].tolist()))
            probabilities[rows, classes] = -1
        found = [list(ranked) for ranked in zip(*ranks, strict=True)]
        confidences = np.array([ranked[0].confidence for ranked in found])
        for row in np.flatnonzero(~self._has_label(features, confidences, reject)):
            found[row] = [found[row][0]._replace(label=None)]
        return found

    def _logits(self, features: Matrix) -> Matrix:
        return features @ self.weight.T + self.bias

    def _confidences(self, features: Matrix, classes: NDArray[np.intp]) -> Matrix:
        return np.einsum("ij,ij->i", normalized(features), self.centres[classes]).clip(0, 1)

    def _has_label(self, features: Matrix, confidences: Matrix, reject: bool) -> NDArray[np.bool_]:
        return features.any(axis=1) & (confidences >= (self.cut if reject else 0))

    def to_stored(self) -> tuple[dict[str, Any], Arrays]:
        description = {"labels": list(self.labels), "cut": self.cut, "held_out": self.held_out}
        return description, {"weight": self.weight, "bias": self.bias, "centres": self.centres}

    @classmethod
    def from_stored(cls, description: Mapping[str, Any], arrays: Arrays, width: int) -> Self:
        labels, cut = description["labels"], float(description["cut"])
        if not (type(labels) is list and labels and set(map(type, labels)) <= set(LABEL_TYPES)):
            raise ValueError("its router's labels are not a list of names or numbers")
        if not 0 <= cut <= 1:
            raise ValueError(f"its router's cut is {cut}; expected 0 to 1")
        weight = require(arrays, "weight", np.float32, len(labels), width)
        bias = require(arrays, "bias", np.float32, len(labels))
        centres = require(arrays, "centres", np.float32, len(labels), width)
        return cls(labels, weight, bias, centres, cut, int(description["held_out"]))
