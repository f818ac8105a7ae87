"""One configuration for every variant of the network."""

import math
from dataclasses import dataclass

from hmlgsn_fast._support.checks import check_choice, checked_size, checked_widths
from hmlgsn_fast.cells import CELLS, Cell

POOLINGS = ("last", "mean", "signed-gate")
# With its weight, a word then has four gates: one 16-byte vector in the text engine.
SIGNED_GATES = 3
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
        check_choice("cell", self.cell, (*CELLS, "none"))
        check_choice("pooling", self.pooling, POOLINGS)
        check_choice("metric", self.metric, METRICS)
        if self.is_gated and (self.recurrence is None or self.residual):
            raise ValueError(
                'pooling="signed-gate" weighs the word vectors by the recurrent states, so it '
                'takes neither cell="none" nor residual=True'
            )
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout is {self.dropout}, but must be at least 0 and below 1")
        if not 0 < self.scale < math.inf:
            raise ValueError(f"scale is {self.scale}, but must be positive and finite")

    @property
    def recurrence(self) -> Cell | None:
        return CELLS.get(self.cell)

    @property
    def is_gated(self) -> bool:
        return self.pooling == "signed-gate"

    @property
    def pooled_size(self) -> int:
        if self.recurrence is None:
            return self.input_size + self.groups
        return self.hidden_size * (2 if self.bidirectional else 1)

    @property
    def output_size(self) -> int:
        return self.input_size if self.residual or self.is_gated else self.pooled_size

    def weight_shapes(self) -> dict[str, list[int]]:
        """Those of the network's `state_dict`, in its order."""
        shapes = {"signs": [SIGNED_GATES, self.input_size]} if self.is_gated else {}
        for index, width in enumerate(self.widths if self.groups else ()):
            shapes[f"cnn.convs.{index}.weight"] = [self.groups, self.input_size, width]
            shapes[f"cnn.convs.{index}.bias"] = [self.groups]
        directions = ("_l0", "_l0_reverse") if self.bidirectional else ("_l0",)
        for suffix in directions if self.recurrence else ():
            rows = CELLS[self.cell].gates * self.hidden_size
            shapes[f"rnn.weight_ih{suffix}"] = [rows, self.input_size + self.groups]
            shapes[f"rnn.weight_hh{suffix}"] = [rows, self.hidden_size]
            if CELLS[self.cell].has_biases:
                shapes |= {f"rnn.bias_ih{suffix}": [rows], f"rnn.bias_hh{suffix}": [rows]}
        if self.residual:
            shapes["output.weight"] = [self.input_size, self.pooled_size + self.input_size]
        if self.is_gated:
            gates = 1 + SIGNED_GATES
            shapes |= {"gates.weight": [gates, self.pooled_size], "gates.bias": [gates]}
        return shapes
