"""grad_weight[slot, group, :] = sum over words of routed[word - shift] * x[word, :].

A bias is the weight of one more feature, which is always 1, so the same matmul gives its gradient.
Positions are cut into parts by the shapes alone. A program takes one part, one pass of 16 groups
and BLOCK_FEATURES features, and writes

    partial[part, feature, group // 16, slot, group % 16]

A second kernel adds the parts in order: there are no atomics, and every run gives the same bits.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import ELEMENTWISE, Tuned, ceil_div, launch, tile
from .route import POSITION_PADDING, Routed, locate_routed
from .taps import GROUPS, finite
from .words import Call, aligned_rows

# Two programs for each of an H100's 132 multiprocessors, at 128 features each. This is not read
# from the device, because it sets the order of the sum.
PROGRAMS = 264


@triton.jit(
    do_not_specialize=("rows", "positions", "part_size", "dim", "blocks"),
    do_not_specialize_on_alignment=("x",),
)
def _partial_sums(
    partial: tl.tensor,
    routed: tl.tensor,
    offsets: tl.tensor,
    x: tl.tensor,
    rows: tl.int64,
    positions: tl.int64,
    part_size: tl.int64,
    dim: tl.int32,
    blocks: tl.int32,
    TAPS: tl.constexpr,
    ALIGN: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_WORDS: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
) -> None:
    strips = dim // BLOCK_FEATURES + 1
    passes = blocks * (TAPS.slots // TAPS.per_pass)
    feature = tl.program_id(0) % strips * BLOCK_FEATURES + tl.arange(0, BLOCK_FEATURES)
    first_column = tl.program_id(0) // strips % passes * (TAPS.per_pass * GROUPS)
    part = (tl.program_id(0) // (strips * passes)).to(tl.int64)

    column = tl.arange(0, TAPS.per_pass * GROUPS)
    offset, used = locate_routed(first_column % (TAPS.slots * GROUPS) + column, TAPS)
    first = part * part_size
    row = tl.arange(0, BLOCK_WORDS)
    ROW_SIZE: tl.constexpr = len(TAPS.widths) * GROUPS
    gradients = routed + (first_column // (TAPS.slots * GROUPS) * rows + first) * ROW_SIZE
    tile_offsets = row[:, None] * ROW_SIZE + offset[None, :]

    total = tl.full((BLOCK_FEATURES, TAPS.per_pass * GROUPS), 0, ACCUMULATOR)
    for step in range(0, tl.minimum(part_size, positions - first), BLOCK_WORDS):
        start = tl.load(offsets + TAPS.reach + first + step + row)
        sources = aligned_rows(x, start, ALIGN)
        inside = (feature < dim // ALIGN * ALIGN)[:, None] & (start >= 0)[None, :]
        values = tl.load(sources[None, :] + feature[:, None], mask=inside, other=0.0)
        # The matmul multiplies the zeros beyond a sentence's ends, which the reference does not.
        values = tl.where((feature == dim)[:, None], 1.0, finite(values)).to(values.dtype)
        total = tl.dot(
            values,
            tl.load(gradients + tile_offsets, mask=used[None, :], other=0.0),
            total,
            input_precision=PRECISION,
            out_dtype=ACCUMULATOR,
        )
        gradients += BLOCK_WORDS * ROW_SIZE

    cell = (part * (dim + 1) + feature) * (blocks * TAPS.slots * GROUPS) + first_column
    tl.store(partial + cell[:, None] + column[None, :], total, mask=(feature <= dim)[:, None])


@triton.jit(do_not_specialize=("parts", "groups", "dim"))
def _add_parts(
    grad_weights: tl.tuple,
    grad_biases: tl.tuple,
    partial: tl.tensor,
    parts: tl.int32,
    groups: tl.int32,
    dim: tl.int32,
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    columns = ((groups + GROUPS - 1) // GROUPS).to(tl.int64) * (TAPS.slots * GROUPS)
    size = (dim + 1) * columns
    element = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    total = tl.full((BLOCK,), 0, partial.dtype.element_ty)
    for part in tl.range(parts, loop_unroll_factor=8):  # Eight loads in flight.
        total += tl.load(partial + part * size + element, mask=element < size, other=0.0)

    feature = element // columns
    column = element % columns
    group = column // (GROUPS * TAPS.slots) * GROUPS + column % GROUPS
    for i in tl.static_range(len(TAPS.widths)):
        tap = column // GROUPS % TAPS.slots - TAPS.starts[i]
        mine = (tap >= 0) & (tap < TAPS.widths[i]) & (group < groups)
        cell = (group * dim + feature) * TAPS.widths[i] + tap
        tl.store(grad_weights[i] + cell, total, mask=mine & (feature < dim))
        middle = tap == TAPS.widths[i] // 2
        tl.store(grad_biases[i] + group, total, mask=mine & middle & (feature == dim))


# Registers bound the tile: its 256 float32 columns take 128 a thread at 16 features a warp.
partial_sums = Tuned(
    _partial_sums,
    {
        "half": [
            tile(BLOCK_FEATURES=64, BLOCK_WORDS=32, warps=4, stages=4),
            tile(BLOCK_FEATURES=128, BLOCK_WORDS=64, warps=8, stages=4),
        ],
        "tf32": [tile(BLOCK_FEATURES=64, BLOCK_WORDS=16, warps=8, stages=3)],
        "float32": [tile(BLOCK_FEATURES=32, BLOCK_WORDS=16, warps=8, stages=3)],
        "float64": [tile(BLOCK_FEATURES=32, BLOCK_WORDS=16, warps=8, stages=2)],
    },
    computes_left_operand=True,
)


def weight_gradients(call: Call, routed: Routed) -> tuple[list[Tensor], list[Tensor]]:
    x, weights, _, taps, job, _ = call
    groups, dim, _ = weights[0].shape
    blocks, rows = routed.gradients.shape[:2]
    passes = blocks * taps.slots // taps.per_pass
    most_parts = max(1, PROGRAMS // (passes * (dim // 128 + 1)))
    part_size = ceil_div(routed.positions // POSITION_PADDING, most_parts) * POSITION_PADDING
    parts = ceil_div(routed.positions, part_size)
    partial = x.new_empty(
        (parts, dim + 1, blocks, taps.slots, GROUPS.value),
        dtype=torch.promote_types(x.dtype, torch.float32),
    )
    partial_sums(
        job,
        lambda tile: parts * passes * (dim // tile["BLOCK_FEATURES"] + 1),
        partial,
        routed.gradients,
        routed.offsets,
        x,
        rows,
        routed.positions,
        part_size,
        dim,
        blocks,
        **call.constants,
    )

    grad_weights = [x.new_empty(weight.shape) for weight in weights]
    grad_biases = [x.new_empty(groups) for _ in weights]
    launch(
        _add_parts,
        ceil_div(partial.numel() // parts, ELEMENTWISE),
        tuple(grad_weights),
        tuple(grad_biases),
        partial,
        parts,
        groups,
        dim,
        BLOCK=ELEMENTWISE,
        TAPS=taps,
    )
    return grad_weights, grad_biases
