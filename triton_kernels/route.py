"""The first step of backward: each gradient goes through the activation to the width that won.

    routed[group // 16, reach + position, width, group % 16]

is zero for the widths that lost, in padding, in the gaps, and for `reach` rows at each end. So the
gradient of the forward kernel's `products` is `routed` read at each slot's shift, with no regard
for where sentences end, and both gradients are plain matmuls with it.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .activations import back_through
from .launch import ELEMENTWISE, accumulator, ceil_div, launch
from .taps import GROUPS, locate_taps
from .words import Call, locate_words

# Positions are padded to the most that any tile takes, so no load of them needs a mask.
POSITION_PADDING = 128


class Routed(NamedTuple):
    gradients: Tensor
    offsets: Tensor  # Where in `x` each of the same rows starts; negative where there is no word.
    positions: int  # Padded.


@triton.jit
def locate_routed(column: tl.tensor, TAPS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Where the gradient of position 0's product with each column is, and whether it has a tap."""
    index, shift = locate_taps(column // GROUPS, TAPS)
    offset = ((TAPS.reach - shift) * len(TAPS.widths) + index) * GROUPS + column % GROUPS
    # Without these hints the compiler loads a slot's 16 groups one by one.
    offset = tl.max_contiguous(tl.multiple_of(offset, GROUPS), GROUPS)
    return offset, tl.max_constancy(index >= 0, GROUPS)


@triton.jit(
    do_not_specialize=(
        "rows",
        "batch",
        "words",
        "x_batch",
        "x_word",
        "grad_batch",
        "grad_word",
        "grad_group",
    ),
    do_not_specialize_on_alignment=("grad_out", "lengths"),
)
def _route(
    routed: tl.tensor,
    offsets: tl.tensor,
    grad_out: tl.tensor,
    out: tl.tensor,
    winner: tl.tensor,
    lengths: tl.tensor,
    rows: tl.int64,
    batch: tl.int64,
    words: tl.int64,
    groups: tl.tensor,
    x_batch: tl.int64,
    x_word: tl.int64,
    grad_batch: tl.int64,
    grad_word: tl.int64,
    grad_group: tl.int64,
    TAPS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    BLOCK_WORDS: tl.constexpr,
) -> None:
    blocks = (groups + GROUPS - 1) // GROUPS
    block = (tl.program_id(0) % blocks).to(tl.int64)
    row = (tl.program_id(0) // blocks).to(tl.int64) * BLOCK_WORDS + tl.arange(0, BLOCK_WORDS)
    group = (block * GROUPS + tl.arange(0, GROUPS))[None, :]
    sentence, word, _, real = locate_words(row - TAPS.reach, lengths, batch, words, TAPS)
    if block == 0:
        offset = tl.where(real, sentence * x_batch + word * x_word, -16)
        tl.store(offsets + row, offset, mask=row < rows)

    live = real[:, None] & (group < groups)
    cell = ((sentence * words + word) * groups)[:, None] + group
    grad_cell = (sentence * grad_batch + word * grad_word)[:, None] + group * grad_group
    grad = back_through(
        tl.load(grad_out + grad_cell, mask=live, other=0.0).to(ACCUMULATOR),
        tl.load(out + cell, mask=live, other=0.0).to(ACCUMULATOR),
        ACTIVATION,
    )
    won = tl.load(winner + cell, mask=live, other=0)

    target = routed + (block * rows + row)[:, None] * (len(TAPS.widths) * GROUPS)
    target += tl.arange(0, GROUPS)[None, :]
    for i in tl.static_range(len(TAPS.widths)):
        tl.store(target + i * GROUPS, tl.where(won == i, grad, 0.0), mask=(row < rows)[:, None])


def route(call: Call, grad_out: Tensor, out: Tensor, winner: Tensor, activation: str) -> Routed:
    x, _, lengths, taps, job, _ = call
    positions = job.positions + -job.positions % POSITION_PADDING
    rows = positions + 2 * taps.reach
    blocks = ceil_div(out.shape[2], GROUPS.value)
    routed = out.new_empty((blocks, rows, len(taps.widths), GROUPS.value))
    offsets = out.new_empty(rows, dtype=torch.int64)
    block_words = 2 * ELEMENTWISE // GROUPS.value
    launch(
        _route,
        ceil_div(rows, block_words) * blocks,
        routed,
        offsets,
        grad_out,
        out.contiguous(),
        winner.contiguous(),
        lengths,
        rows,
        *out.shape,
        *x.stride()[:2],
        *grad_out.stride(),
        TAPS=taps,
        ACTIVATION=activation,
        ACCUMULATOR=accumulator(out.dtype),
        BLOCK_WORDS=block_words,
    )
    return Routed(routed, offsets, positions)
