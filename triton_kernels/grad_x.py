"""grad_x[word, :] = sum over slots and groups of routed[word - shift] * packed[slot, group, :].

A program takes BLOCK_WORDS positions and BLOCK_FEATURES features, and steps through the taps. Each
word gathers from its neighbours, so nothing is scattered and nothing is added twice.
"""

import triton
import triton.language as tl
from torch import Tensor

from .launch import Tuned, ceil_div, tile
from .route import Routed, locate_routed
from .taps import GROUPS, pack
from .words import Call, locate_words


@triton.jit(
    do_not_specialize=("rows", "batch", "words", "dim", "blocks"),
    do_not_specialize_on_alignment=("lengths",),
)
def _grad_x(
    grad_x: tl.tensor,
    routed: tl.tensor,
    packed: tl.tensor,
    lengths: tl.tensor,
    rows: tl.int64,
    batch: tl.int64,
    words: tl.int64,
    dim: tl.int32,
    blocks: tl.int32,
    padded_dim: tl.tensor,
    TAPS: tl.constexpr,
    ALIGN: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_WORDS: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
    BLOCK_TAPS: tl.constexpr,
) -> None:
    # Programs that share words are neighbours, so all but the first find `routed` in the cache.
    strips = (dim + BLOCK_FEATURES - 1) // BLOCK_FEATURES
    feature = tl.program_id(0) % strips * BLOCK_FEATURES + tl.arange(0, BLOCK_FEATURES)
    position = (tl.program_id(0) // strips).to(tl.int64) * BLOCK_WORDS + tl.arange(0, BLOCK_WORDS)
    sentence, word, exists, real = locate_words(position, lengths, batch, words, TAPS)

    total = tl.full((BLOCK_WORDS, BLOCK_FEATURES), 0, ACCUMULATOR)
    if tl.max(real.to(tl.int32)) != 0:
        STEP: tl.constexpr = min(BLOCK_TAPS, TAPS.per_pass) * GROUPS
        for step in range(0, blocks * TAPS.slots * GROUPS, STEP):
            column = step + tl.arange(0, STEP)
            offset, used = locate_routed(column % (TAPS.slots * GROUPS), TAPS)
            row = step // (TAPS.slots * GROUPS) * rows + position
            gradients = routed + row[:, None] * (len(TAPS.widths) * GROUPS) + offset[None, :]
            filters = packed + column.to(tl.int64)[:, None] * padded_dim
            total = tl.dot(
                tl.load(gradients, mask=used[None, :], other=0.0),
                tl.load(
                    filters + feature[None, :], mask=(feature < padded_dim)[None, :], other=0.0
                ),
                total,
                input_precision=PRECISION,
                out_dtype=ACCUMULATOR,
            )

    aligned_dim = dim // ALIGN * ALIGN  # The same number, now known to be a multiple.
    tl.store(
        grad_x + ((sentence * words + word) * aligned_dim)[:, None] + feature[None, :],
        tl.where(real[:, None], total, 0.0),
        mask=exists[:, None] & (feature < aligned_dim)[None, :],
    )


grad_x = Tuned(
    _grad_x,
    {
        "half": [
            tile(BLOCK_WORDS=128, BLOCK_FEATURES=64, BLOCK_TAPS=4, warps=4, stages=3),
            tile(BLOCK_WORDS=128, BLOCK_FEATURES=128, BLOCK_TAPS=4, warps=8, stages=3),
        ],
        "tf32": [tile(BLOCK_WORDS=128, BLOCK_FEATURES=64, BLOCK_TAPS=2, warps=4, stages=3)],
        "float32": [tile(BLOCK_WORDS=64, BLOCK_FEATURES=64, BLOCK_TAPS=1, warps=8, stages=2)],
        "float64": [tile(BLOCK_WORDS=64, BLOCK_FEATURES=64, BLOCK_TAPS=1, warps=8, stages=2)],
    },
)


def input_gradient(call: Call, routed: Routed) -> Tensor:
    x, weights, lengths, taps, job, _ = call
    # The matmul multiplies the zeros beyond a sentence's ends, which the reference does not.
    packed = pack(weights, taps, only_finite=True)
    result = x.new_empty(x.shape)
    grad_x(
        job,
        lambda tile: (
            routed.positions // tile["BLOCK_WORDS"] * ceil_div(x.shape[2], tile["BLOCK_FEATURES"])
        ),
        result,
        routed.gradients,
        packed,
        lengths,
        routed.gradients.shape[1],
        *x.shape,
        packed.shape[0],
        packed.shape[3],
        **call.constants,
    )
    return result
