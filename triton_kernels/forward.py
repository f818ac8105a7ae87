"""out = activation(max over widths of (convolution + bias)), and the width that won.

A program takes BLOCK_WORDS positions and 16 groups. One matmul multiplies each word by each tap,

    products[word, slot, group] = x[word, :] . packed[slot, group, :]

and each width then adds its taps' columns, each moved by its shift. So `x` is read once a pass, and
nothing per width reaches global memory. A tile's last `halo` rows lack their neighbours: the next
tile starts with them.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from .activations import activate
from .launch import Tuned, ceil_div, tile
from .taps import GROUPS, locate_taps, pack
from .words import Call, aligned_rows, locate_words


@triton.jit
def _multiply(
    sources: tl.tensor,
    readable: tl.tensor,
    filters: tl.tensor,
    dim: tl.tensor,
    ALIGN: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
) -> tl.tensor:
    """Each row of `x` at `sources`, or zeros, times each row of `packed` at `filters`."""
    products = tl.full((sources.shape[0], filters.shape[0]), 0, ACCUMULATOR)
    aligned_dim = dim // ALIGN * ALIGN  # The same number, now known to be a multiple.
    for step in range(0, dim, BLOCK_FEATURES):
        feature = step + tl.arange(0, BLOCK_FEATURES)
        inside = readable[:, None] & (feature < aligned_dim)[None, :]
        products = tl.dot(
            tl.load(sources[:, None] + feature[None, :], mask=inside, other=0.0),
            tl.load(filters[None, :] + feature[:, None]),
            products,
            input_precision=PRECISION,
            out_dtype=ACCUMULATOR,
        )
    return products


@triton.jit
def _add_taps(products: tl.tensor) -> tl.tensor:
    """Folds the columns down to one a group. `tl.sum`'s order, and so its bits, vary by tile."""
    for _ in tl.static_range(4):
        if products.shape[1] > GROUPS:
            halves = products.reshape(products.shape[0], 2, products.shape[1] // 2)
            left, right = halves.permute(0, 2, 1).split()
            products = left + right
    return products


@triton.jit(
    do_not_specialize=("batch", "words", "dim", "stride_batch", "stride_word"),
    do_not_specialize_on_alignment=("x", "lengths"),
)
def _forward(
    out: tl.tensor,
    winner: tl.tensor,
    x: tl.tensor,
    packed: tl.tensor,
    biases: tl.tuple,
    lengths: tl.tensor,
    batch: tl.int64,
    words: tl.int64,
    dim: tl.int32,
    stride_batch: tl.int64,
    stride_word: tl.int64,
    groups: tl.tensor,
    padded_dim: tl.tensor,
    TAPS: tl.constexpr,
    ALIGN: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_WORDS: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
) -> None:
    blocks = (groups + GROUPS - 1) // GROUPS
    block = (tl.program_id(0) % blocks).to(tl.int64)
    first = (tl.program_id(0) // blocks).to(tl.int64) * (BLOCK_WORDS - TAPS.halo)
    row = tl.arange(0, BLOCK_WORDS)
    group = block * GROUPS + tl.arange(0, GROUPS)
    sentence, word, exists, real = locate_words(first + row, lengths, batch, words, TAPS)
    mine = row < BLOCK_WORDS - TAPS.halo

    best = tl.full((BLOCK_WORDS, GROUPS), float("-inf"), ACCUMULATOR)
    best_index = tl.full((BLOCK_WORDS, GROUPS), 0, tl.int32)
    if tl.max((real & mine).to(tl.int32)) != 0:
        total = tl.full((BLOCK_WORDS, GROUPS), 0, ACCUMULATOR)
        column = tl.arange(0, TAPS.per_pass * GROUPS)
        for start in range(0, TAPS.slots, TAPS.per_pass):
            index, shift = locate_taps(start + column // GROUPS, TAPS)
            # The pass's least shift: rows are loaded from there, so that every move is upward.
            if TAPS.slots == TAPS.per_pass:
                origin = -TAPS.reach
            else:
                origin = tl.min(tl.where(index < 0, TAPS.reach, shift))

            b, t, _, readable = locate_words(first + origin + row, lengths, batch, words, TAPS)
            sources = aligned_rows(x, b * stride_batch + t * stride_word, ALIGN)
            filters = packed + ((block * TAPS.slots + start) * GROUPS + column) * padded_dim
            products = _multiply(
                sources, readable, filters, dim, ALIGN, ACCUMULATOR, PRECISION, BLOCK_FEATURES
            )
            # Rows that wrap round are in the halo, and are not stored.
            moved = (row[:, None] + (shift - origin)[None, :]) & (BLOCK_WORDS - 1)
            products = tl.gather(products, moved, 0)

            for i in tl.static_range(len(TAPS.widths)):
                end = TAPS.starts[i] + TAPS.widths[i]
                if (start + TAPS.per_pass > TAPS.starts[i]) & (start < end):
                    total += _add_taps(tl.where((index == i)[None, :], products, 0.0))
                    if start + TAPS.per_pass >= end:  # Its last pass.
                        if biases is not None:
                            bias = tl.load(biases[i] + group, mask=group < groups, other=0.0)
                            total += bias.to(ACCUMULATOR)[None, :]
                        # A tie goes to the first width, and so does the first NaN.
                        wins = (total > best) | ((total != total) & (best == best))
                        best = tl.where(wins, total, best)
                        best_index = tl.where(wins, i, best_index)
                        total = tl.full((BLOCK_WORDS, GROUPS), 0, ACCUMULATOR)
        best = activate(best, ACTIVATION)

    cell = ((sentence * words + word) * groups)[:, None] + group[None, :]
    wanted = (exists & mine)[:, None] & (group < groups)[None, :]
    tl.store(out + cell, tl.where(real[:, None], best, 0.0), mask=wanted)
    tl.store(winner + cell, tl.where(real[:, None], best_index, 0), mask=wanted)


# Registers bound the tile: its 256 float32 columns take 128 a thread at 16 words a warp.
forward = Tuned(
    _forward,
    {
        "half": [
            tile(BLOCK_WORDS=64, BLOCK_FEATURES=32, warps=4, stages=3),
            tile(BLOCK_WORDS=128, BLOCK_FEATURES=32, warps=8, stages=4),
            tile(BLOCK_WORDS=128, BLOCK_FEATURES=64, warps=8, stages=3),
        ],
        "tf32": [
            tile(BLOCK_WORDS=64, BLOCK_FEATURES=16, warps=4, stages=3),
            tile(BLOCK_WORDS=128, BLOCK_FEATURES=32, warps=8, stages=3),
        ],
        "float32": [tile(BLOCK_WORDS=32, BLOCK_FEATURES=16, warps=8, stages=2)],
        "float64": [tile(BLOCK_WORDS=32, BLOCK_FEATURES=16, warps=8, stages=2)],
    },
)


def conv_max_forward(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    activation: str,
    *,
    allow_tf32: bool,
) -> tuple[Tensor, Tensor]:
    """Returns `out` [B, T, S] and `winner` (uint8), for `x` [B, T, D] and weights [S, D, k]."""
    x, _, _, taps, job, _ = call = Call.of(x, weights, lengths, allow_tf32)
    packed = pack(weights, taps)
    groups = weights[0].shape[0]
    out = x.new_empty((*x.shape[:2], groups))
    winner = torch.empty_like(out, dtype=torch.uint8)
    forward(
        job,
        lambda tile: ceil_div(job.positions, tile["BLOCK_WORDS"] - taps.halo) * packed.shape[0],
        out,
        winner,
        x,
        packed,
        tuple(bias.contiguous() for bias in biases) or None,
        lengths,
        *x.shape,
        *x.stride()[:2],
        groups,
        packed.shape[3],
        ACTIVATION=activation,
        **call.constants,
    )
    return out, winner
