"""Where the weights are.

The taps of all widths lie side by side in `slots`, so that one matrix product serves them all:

    packed[group // 16, slot, group % 16, feature]      zero where there is no tap, group or feature

One matmul, a pass, covers up to 16 slots. The paper's widths take one pass:

    slot     0  1  2    3  4  5  6  7    8  9 10 11 12 13 14   15
    width    3  3  3    5  5  5  5  5    7  7  7  7  7  7  7    -
    shift   -1  0  1   -2 -1  0  1  2   -3 -2 -1  0  1  2  3    -
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .launch import ELEMENTWISE, ceil_div, launch

# 16 taps x 16 groups are 256 columns, the widest product of one Hopper matrix instruction.
MAX_TAPS_PER_PASS = 16
GROUPS = tl.constexpr(16)
# Rows are padded to the deepest step that any product takes, so no load of them needs a mask.
FEATURE_PADDING = 64


class Taps(NamedTuple):
    """The slots that a set of widths takes."""

    widths: tuple[int, ...]
    starts: tuple[int, ...]  # Each width's first slot.
    slots: int
    per_pass: int
    reach: int  # The largest shift.
    halo: int  # The most that two shifts of one pass differ by.


@functools.lru_cache(maxsize=256)
def arrange_taps(widths: tuple[int, ...]) -> Taps:
    """Keeps widths in order, for ties, and lets none share a pass that it does not fit in."""
    per_pass = min(MAX_TAPS_PER_PASS, 1 << (sum(widths) - 1).bit_length())
    starts, end = [], 0
    for width in widths:
        if end % per_pass + width > per_pass:
            end += -end % per_pass
        starts.append(end)
        end += width
        if width > per_pass:  # Its last shifts are too far from those of any other width.
            end += -end % per_pass
    slots = end + -end % per_pass
    widest = max(widths)
    return Taps(widths, tuple(starts), slots, per_pass, widest // 2, min(widest, per_pass) - 1)


@triton.jit
def locate_taps(slot: tl.tensor, TAPS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Each slot's index into the widths, or -1 if it is empty, and its shift."""
    index = tl.full(slot.shape, -1, tl.int32)
    shift = tl.full(slot.shape, 0, tl.int32)
    for i in tl.static_range(len(TAPS.widths)):
        mine = (slot >= TAPS.starts[i]) & (slot < TAPS.starts[i] + TAPS.widths[i])
        index = tl.where(mine, i, index)
        shift = tl.where(mine, slot - (TAPS.starts[i] + TAPS.widths[i] // 2), shift)
    return index, shift


@triton.jit
def finite(values: tl.tensor) -> tl.tensor:
    """Zero for NaN and infinity."""
    return tl.where(tl.abs(values) < float("inf"), values, 0.0).to(values.dtype)


@triton.jit(do_not_specialize=("groups", "dim"))
def _pack(
    packed: tl.tensor,
    weights: tl.tuple,
    strides: tl.tuple,
    size: tl.tensor,
    groups: tl.tensor,
    dim: tl.tensor,
    padded_dim: tl.tensor,
    TAPS: tl.constexpr,
    ONLY_FINITE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    element = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    feature = element % padded_dim
    row = element // padded_dim
    slot = row // GROUPS % TAPS.slots
    group = row // (GROUPS * TAPS.slots) * GROUPS + row % GROUPS

    values = tl.full((BLOCK,), 0, packed.dtype.element_ty)
    for i in tl.static_range(len(TAPS.widths)):
        tap = slot - TAPS.starts[i]
        mine = (tap >= 0) & (tap < TAPS.widths[i]) & (group < groups) & (feature < dim)
        offset = group * strides[3 * i] + feature * strides[3 * i + 1] + tap * strides[3 * i + 2]
        values = tl.where(mine, tl.load(weights[i] + offset, mask=mine), values)
    if ONLY_FINITE:
        values = finite(values)
    tl.store(packed + element, values, mask=element < size)


def pack(weights: Sequence[Tensor], taps: Taps, *, only_finite: bool = False) -> Tensor:
    """Packs afresh for each call: nothing tells when a weight is changed through `.data`."""
    groups, dim, _ = weights[0].shape
    padded_dim = dim + -dim % FEATURE_PADDING
    blocks = ceil_div(groups, GROUPS.value)
    packed = weights[0].new_empty((blocks, taps.slots, GROUPS.value, padded_dim))
    launch(
        _pack,
        ceil_div(packed.numel(), ELEMENTWISE),
        packed,
        tuple(weights),
        tuple(stride for weight in weights for stride in weight.stride()),
        packed.numel(),
        groups,
        dim,
        padded_dim,
        TAPS=taps,
        ONLY_FINITE=only_finite,
        BLOCK=ELEMENTWISE,
    )
    return packed
