"""One configuration for every variant of the network."""

import math
from dataclasses import dataclass

from hmlgsn_fast.ops.checks import check_choice, checked_size, checked_widths

CELLS = ("gru", "lstm", "paper-gru", "none")
POOLINGS = ("last", "mean")
METRICS = ("manhattan", "euclidean", "cosine")


@dataclass(frozen=True)
class NetworkConfig:
    """The arguments of `HMLGSN` that decide what it computes, as plain checked values."""

    input_size: int
    groups: int = 16
    widths: tuple[int, ...] = (3, 5, 7)
    hidden_size: int = 50
    dropout: float = 0.2
    cell: str = "gru"
    bidirectional: bool = True
    pooling: str = "last"
    residual: bool = False
    metric: str = "manhattan"
    scale: float = 1.0

    def __post_init__(self) -> None:
        for name, least in (("input_size", 1), ("groups", 0), ("hidden_size", 1)):
            object.__setattr__(self, name, checked_size(name, getattr(self, name), least))
        object.__setattr__(self, "widths", checked_widths(self.widths))
        check_choice("cell", self.cell, CELLS)
        check_choice("pooling", self.pooling, POOLINGS)
        check_choice("metric", self.metric, METRICS)
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout is {self.dropout}, but must be at least 0 and below 1")
        if not 0 < self.scale < math.inf:
            raise ValueError(f"scale is {self.scale}, but must be positive and finite")
