"""Every training run behind docs/accuracy.md, the most important first."""

from dataclasses import dataclass, field
from typing import Any

ENCODERS = {
    "Bi-GRU": ("gru", True),
    "GRU": ("gru", False),
    "Bi-LSTM": ("lstm", True),
    "LSTM": ("lstm", False),
}
GROUP_COUNTS = (8, 16, 24, 32)
HIDDEN_SIZES = (25, 50, 100, 200)
WIDTHS = (3, 5, 7, 9)


@dataclass(frozen=True)
class Run:
    data: str
    recipe: str
    variant: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    seeds: int = 1
    default_vectors: bool = False

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.data, self.recipe, self.variant)))


def width_run(width: int) -> Run:
    if width == 5:
        return CNN_LSTM
    return Run("sick", "cnn-lstm", f"width-{width}", {"network.widths": [width]})


def grid_run(encoder: str, groups: int = 16, hidden_size: int = 50) -> Run:
    """A point of the 2020 paper's two figures, with the recipe `tuned`."""
    if (encoder, groups, hidden_size) == ("Bi-GRU", 16, 50):
        return TUNED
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


def paper_2020(data: str) -> Run:
    return Run(data, "paper-2020", settings={"training.patience": 4})


TUNED = Run("sick", "tuned", seeds=3)
CNN_LSTM = Run("sick", "cnn-lstm", seeds=3)
DISTILLED = Run("sick", "distilled", settings={"teacher.epochs": 0}, seeds=3)
NO_CONVOLUTION = Run("sick", "tuned", "no-convolution", {"network.groups": 0}, seeds=3)
NO_GRU = Run(
    "sick",
    "tuned",
    "no-gru",
    {"network.cell": "none", "network.groups": 0, "network.residual": True}
    | {"network.metric": "cosine", "training.rescale": True},
)
DEFAULT_VECTORS = Run("sick", "tuned", "default-vectors", default_vectors=True)
PAPER_2018 = Run("sick", "paper-2018")
PLAIN_LSTM = Run("sick", "cnn-lstm", "no-convolution", {"network.groups": 0})
STSB = Run("stsb", "tuned")
MSRVID = Run("msrvid", "tuned", settings={"training.epochs": 30}, seeds=3)

RUNS = [
    TUNED,
    CNN_LSTM,
    DISTILLED,
    NO_CONVOLUTION,
    NO_GRU,
    DEFAULT_VECTORS,
    STSB,
    MSRVID,
    PLAIN_LSTM,
    *map(paper_2020, ("sick", "msrvid", "stsb")),
    PAPER_2018,
    *map(width_run, WIDTHS),
    *(grid_run(encoder, groups=groups) for encoder in ENCODERS for groups in GROUP_COUNTS),
    *(grid_run(encoder, hidden_size=size) for size in HIDDEN_SIZES for encoder in ENCODERS),
]
