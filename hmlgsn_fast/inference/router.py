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
    """A text's class, or None if it was rejected, and a confidence in 0..1."""

    label: Hashable | None
    confidence: float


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
        classes = (features @ self.weight.T + self.bias).argmax(axis=1)
        cosines = np.einsum("ij,ij->i", normalized(features), self.centres[classes])
        return classes, cosines.clip(0, 1)

    def predict(self, features: Matrix, reject: bool) -> list[Prediction]:
        classes, confidences = self.classify(features)
        return [
            Prediction(None if reject and confidence < self.cut else self.labels[best], confidence)
            for best, confidence in zip(classes.tolist(), confidences.tolist(), strict=True)
        ]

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
