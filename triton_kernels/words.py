"""Where the words are.

The kernels see a batch as one column of `positions`: each sentence's T places, then a gap as long
as the widest filter's reach. Gaps and padding load as zeros, so no window spans two sentences, a
tile holds as many short sentences as fit, and a shift by one word is a shift by one row.

No kernel is specialised on a size that follows from B or T, so new lengths compile nothing.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import triton
import triton.language as tl
from torch import Tensor

from .launch import Job, accumulator
from .taps import Taps, arrange_taps


class Call(NamedTuple):
    """One call's arguments, and what the kernels need in order to walk them."""

    x: Tensor  # With its features adjacent.
    weights: Sequence[Tensor]
    lengths: Tensor | None
    taps: Taps
    job: Job
    align: int  # Every row starts at, and holds, a multiple of this many elements.

    @classmethod
    def of(cls, x: Tensor, weights: Sequence[Tensor], lengths: Tensor | None, tf32: bool) -> Self:
        batch, words, dim = x.shape
        if dim > 1 and x.stride(2) != 1:
            x = x.contiguous()
        taps = arrange_taps(tuple(weight.shape[2] for weight in weights))
        job = Job.of(weights, batch * (words + taps.reach), tf32)
        # Triton itself tells only multiples of 16 from the rest, and would load 300 halves singly.
        size = x.element_size()
        align = math.gcd(16 // size, x.data_ptr() // size, dim, x.stride(0), x.stride(1))
        return cls(x, weights, lengths, taps, job, align)

    @property
    def constants(self) -> dict[str, Any]:
        """Those that every matmul takes."""
        return {"TAPS": self.taps, "ALIGN": self.align, "ACCUMULATOR": accumulator(self.x.dtype)}


@triton.jit
def locate_words(
    position: tl.tensor, lengths: tl.tensor, batch: tl.tensor, words: tl.tensor, TAPS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Each position's sentence and word, whether `x` has such a place, and whether it is real."""
    sentence = position // (words + TAPS.reach)
    word = position - sentence * (words + TAPS.reach)
    exists = (position >= 0) & (sentence < batch) & (word < words)
    real = exists
    if lengths is not None:
        real = exists & (word < tl.load(lengths + sentence, mask=exists, other=0))
    return sentence, word, exists, real


@triton.jit
def aligned_rows(x: tl.tensor, offsets: tl.tensor, ALIGN: tl.constexpr) -> tl.tensor:
    return tl.multiple_of(x + offsets, ALIGN * (x.dtype.element_ty.primitive_bitwidth // 8))
