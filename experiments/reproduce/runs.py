"""Every training run behind docs/accuracy.md, the most important first."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from experiments.datasets import MINILM, MPNET

TEACHERS = {"minilm": MINILM, "mpnet": MPNET}
ENCODERS = {
    "Bi-GRU": ("gru", True),
    "GRU": ("gru", False),
    "Bi-LSTM": ("lstm", True),
    "LSTM": ("lstm", False),
}
GROUP_COUNTS = (8, 16, 24, 32)
HIDDEN_SIZES = (25, 50, 100, 200)


@dataclass(frozen=True)
class Run:
    data: str
    recipe: str
    variant: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    seeds: int = 1
    default_vectors: bool = False
    teacher: str = ""  # a key of TEACHERS
    captions: bool = False  # as unlabelled text

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.data, self.recipe, self.variant)))


_LISTED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["runs"]
RUNS = [Run(**entry) for entry in _LISTED]


def grid_run(encoder: str, groups: int = 16, hidden_size: int = 50) -> Run:
    """A point of the 2020 paper's two figures, with the recipe `tuned`."""
    if (encoder, groups, hidden_size) == ("Bi-GRU", 16, 50):
        return next(run for run in RUNS if run.name == "sick-tuned")
    cell, bidirectional = ENCODERS[encoder]
    network = {
        "cell": cell,
        "bidirectional": bidirectional,
        "groups": groups,
        "hidden_size": hidden_size,
        # An L1 distance grows with the vector's width; this keeps the first scores where they were.
        "scale": 12 / (hidden_size * (1 + bidirectional)),
    }
    settings = {f"network.{key}": value for key, value in network.items()}
    return Run("sick", "tuned", f"{encoder.lower()}-{groups}-{hidden_size}", settings)


RUNS += [grid_run(encoder, groups=groups) for encoder in ENCODERS for groups in GROUP_COUNTS]
RUNS += [grid_run(encoder, hidden_size=size) for size in HIDDEN_SIZES for encoder in ENCODERS]
