"""The type that torch's own layer would give under autocast.

That depends on its version, on the processor, and on whether oneDNN takes the call. So torch is
asked, with a tiny call of the same kind.
"""

from functools import cache
from typing import NamedTuple

import torch

from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.ops import switch
from hmlgsn_fast.ops.rnn.call import ONE_STEP, Call


class _Kind(NamedTuple):
    cell: str
    is_one_step: bool
    batch_sizes: tuple[int, ...]  # none if it is padded
    words: torch.dtype
    states: tuple[torch.dtype, ...]
    weights: torch.dtype
    settings: tuple[torch.dtype, bool, bool]  # of torch, which hold while it is asked


def result_type(call: Call, lower: torch.dtype) -> torch.dtype | None:
    """None if torch would raise, or give several types."""
    stack, words, sizes = call.stack, call.inputs[0], call.batch_sizes
    states = tuple(state.dtype for state in call.initial)
    return _ask(
        _Kind(
            stack.cell,
            stack.layout == ONE_STEP,
            () if sizes is None else (2, 2) if sizes[:1].equal(sizes[-1:]) else (2, 1),
            words.dtype,
            states or (words.dtype,) * CELLS[stack.cell].states,
            call.weights[0].dtype,
            (lower, torch.is_grad_enabled(), torch.backends.mkldnn.enabled),  # type: ignore[arg-type]
        )
    )


@cache
def _ask(kind: _Kind) -> torch.dtype | None:
    def zeros(dtype: torch.dtype, *shape: int) -> torch.Tensor:
        return torch.zeros(*shape, 2, dtype=dtype, device="cpu")

    cell = CELLS[kind.cell]
    weights = [zeros(kind.weights, 2 * cell.gates)] * 2
    states = [zeros(dtype, *(2,) if kind.is_one_step else (1, 2)) for dtype in kind.states]
    hx = states[0] if cell.states == 1 else states
    layer = getattr(torch, f"{cell.operator}_cell" if kind.is_one_step else str(cell.operator))
    options = {"has_biases": False, "num_layers": 1, "dropout": 0, "train": False}
    options["bidirectional"] = False
    try:
        with switch.paused():
            if kind.is_one_step:
                results = layer(zeros(kind.words, 2), hx, *weights)
            elif kind.batch_sizes:
                sizes = torch.tensor(kind.batch_sizes, device="cpu")
                words = zeros(kind.words, sum(kind.batch_sizes))
                results = layer(words, sizes, hx, weights, **options)
            else:
                results = layer(zeros(kind.words, 2, 2), hx, weights, **options, batch_first=False)
    except (RuntimeError, TypeError):
        return None
    types = {each.dtype for each in results}
    return types.pop() if len(types) == 1 else None
