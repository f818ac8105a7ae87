"""Starting kernels, and choosing their tiles."""

import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.testing import do_bench

INTERPRETED: bool = triton.knobs.runtime.interpret

# Elements per program where there is no tile. The interpreter pays by the program.
ELEMENTWISE = 16384 if INTERPRETED else 512

# Below this many positions a call is mostly launch overhead, and timing it would measure noise.
TUNE_FROM = 1 << 16

Programs = int | Callable[[Mapping[str, Any]], int]

# The interpreter keeps the call in progress in a global.
_interpreter_lock = threading.Lock()


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def accumulator(dtype: torch.dtype) -> tl.dtype:
    return tl.float64 if dtype == torch.float64 else tl.float32


@cache
def architecture(device: torch.device) -> int:
    """The major compute capability: 9 for Hopper. The interpreter has none."""
    return 0 if INTERPRETED else torch.cuda.get_device_capability(device)[0]


class Job(NamedTuple):
    """What the choice of a tile depends on."""

    arithmetic: str  # A row of the tile tables.
    layer: Hashable
    positions: int
    architecture: int

    @classmethod
    def of(cls, weights: Sequence[torch.Tensor], positions: int, allow_tf32: bool) -> "Job":
        single = "tf32" if allow_tf32 else "float32"
        arithmetic = {2: "half", 4: single, 8: "float64"}[weights[0].element_size()]
        device = weights[0].device
        layer = (device, *(w.shape for w in weights))
        return cls(arithmetic, layer, positions, architecture(device))


def tile(*, warps: int, stages: int, **blocks: int) -> triton.Config:
    return triton.Config(blocks, num_warps=warps, num_stages=stages)


def launch(kernel: triton.KernelInterface, programs: Programs, *args: Any, **options: Any) -> None:
    """Runs a one-dimensional grid: the other dimensions stop at 65,535."""
    grid = (programs,) if isinstance(programs, int) else lambda meta: (programs(meta),)
    if not INTERPRETED:
        # Where the compiler may fuse a product and a sum, whether it does can depend on the tile.
        kernel[grid](*args, enable_fp_fusion=False, **options)
        return
    import numpy as np  # The interpreter computes with it, and it warns of every NaN.

    with _interpreter_lock, np.errstate(all="ignore"):
        kernel[grid](*args, **options)


class Tuned:
    """A kernel with a table of tiles for each arithmetic.

    The first tile of a row is the default, and fits the 99 KB of shared memory of sm_86 and sm_89.
    The first large call of a layer times the row. Every kernel overwrites its output, and adds in
    an order that no tile changes, so neither the timing runs nor the choice show in any result.

    `triton.autotune` is not used: it synchronises whenever it meets a new key, which ends a graph
    capture, and it cannot be called from two threads.
    """

    def __init__(
        self,
        kernel: triton.JITFunction,
        tiles: Mapping[str, Sequence[triton.Config]],
        *,
        computes_left_operand: bool = False,
    ):
        self.kernel = kernel
        self.computes_left_operand = computes_left_operand
        self.tiles = tiles
        self.fastest: dict[Hashable, triton.Config] = {}

    def __call__(self, job: Job, programs: Programs, *args: Any, **options: Any) -> None:
        def run(tile: triton.Config) -> None:
            # Left to itself, `tl.dot` takes TF32.
            precision = "tf32" if job.arithmetic == "tf32" else "ieee"
            sizes = tile.all_kwargs() | ({"num_stages": 1} if self._may_race(job) else {})
            launch(self.kernel, programs, *args, PRECISION=precision, **options, **sizes)

        # The interpreter has no registers to run out of, so it takes the largest tile.
        tiles = self.tiles["half"][-1:] if INTERPRETED else self.tiles[job.arithmetic]
        if job.positions < TUNE_FROM or len(tiles) == 1:
            return run(tiles[0])
        layer = (job.arithmetic, job.layer)
        if layer not in self.fastest and not torch.cuda.is_current_stream_capturing():
            self.fastest[layer] = min(tiles, key=lambda tile: _time(partial(run, tile)))
        return run(self.fastest.get(layer, tiles[0]))

    def _may_race(self, job: Job) -> bool:
        """Whether Triton's pipelining of this matmul has a known race.

        On Hopper, a left operand in registers can be overwritten while `wgmma` still reads it
        (triton-lang/triton#9433). On Blackwell, pipelined `tcgen05` matmuls have given different
        bits from run to run (triton-lang/triton#9871 and #10590).
        """
        hopper = job.architecture == 9 and self.computes_left_operand
        return job.arithmetic in ("half", "tf32") and (hopper or job.architecture in (10, 11))


def _time(run: Callable[[], None]) -> float:
    try:
        return float(do_bench(run, warmup=2, rep=10, return_mode="median"))
    except triton.OutOfResources:
        return math.inf
