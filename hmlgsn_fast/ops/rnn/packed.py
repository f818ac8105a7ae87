"""The weights of a frozen recurrent stack."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.packed import Matrix, Packed, balance_of, precision_of, quantised
from hmlgsn_fast.ops.rnn.call import BY_SENTENCE, Layer, stand_ins
from hmlgsn_fast.ops.weights import directions_of

# With fewer weights in a step, rounding its inputs takes longer than whole numbers save.
LEAST_INTEGER_WEIGHTS = 30_000


class PackedStack(Packed):
    """`plain` has torch's tensors for each layer and direction."""

    def __init__(self, cell: str, directions: int, stored: Sequence[dict[str, Any]]) -> None:
        """`stored` has the fields of a `Direction` for each, and a matrix those of a `Matrix`."""
        layers, has_biases = len(stored) // directions, "bias_ih" in stored[0]
        self.stacks = stand_ins(cell, layers, directions == 2, has_biases)
        self.layer = Layer(self, cell, directions, "cpu")  # for the calls of our own layers
        entries = [entry for direction in stored for entry in direction.values()]
        matrices = [Matrix(**entry) for entry in entries if isinstance(entry, dict)]
        floats = [(e["values"] if isinstance(e, dict) else e).detach().float() for e in entries]
        self.native = cpu.native().freeze_rnn(self.stacks[BY_SENTENCE], floats, matrices)
        self._dtype = matrices[0].values.dtype
        self.precision, self.count = precision_of(self._dtype), len(entries)
        # The packed values are the only copy.
        self._without_values = [
            {
                name: entry | {"values": None}
                if isinstance(entry, dict)
                else entry.detach().clone()
                for name, entry in direction.items()
            }
            for direction in stored
        ]

    def _stored(self) -> list[dict[str, Any]]:
        values = iter(self.native.unpack(torch.empty(1, dtype=torch.float32, device="cpu")))
        return [
            {
                name: entry | {"values": next(values).to(self._dtype)}
                if isinstance(entry, dict)
                else entry.clone()
                for name, entry in direction.items()
            }
            for direction in self._without_values
        ]

    def _unpacked(self) -> list[Tensor]:
        entries = (entry for direction in self._stored() for entry in direction.values())
        return [Matrix(**e).weights() if isinstance(e, dict) else e for e in entries]

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedStack, (self.layer.cell, self.layer.directions, self._stored())


def pack_stack(
    weights: Sequence[Tensor], cell: str, directions: int, has_biases: bool, dtype: torch.dtype
) -> PackedStack:
    """In `dtype`, if that is faster than float32."""
    layers = directions_of([weight.detach() for weight in weights], has_biases)
    if layers[0].weight_ih.numel() + layers[0].weight_hh.numel() < LEAST_INTEGER_WEIGHTS:
        dtype = torch.float32

    def matrix(values: Tensor, balance: Tensor | None = None) -> dict[str, Any]:
        is_float = dtype is torch.float32
        return (Matrix(values) if is_float else quantised(values, dtype, balance))._asdict()

    # Only the first layer's inputs have units of their own, since states lie between -1 and 1.
    balance = None
    if dtype is not torch.float32:
        found = balance_of(torch.cat([each.weight_ih for each in layers[:directions]]))
        balance = found if (found != 1).any() else None
    stored = []
    for number, each in enumerate(layers):
        each = each._replace(
            weight_ih=matrix(each.weight_ih, balance if number < directions else None),
            weight_hh=matrix(each.weight_hh),
        )
        stored.append({name: entry for name, entry in each._asdict().items() if entry is not None})
    return PackedStack(cell, directions, stored)
