"""Starting kernels, and choosing their tiles."""

import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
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


class Job(NamedTuple):
    """What the choice of a tile depends on."""

    arithmetic: str  # A row of the tile tables.
    layer: Hashable
    positions: int

    @classmethod
    def of(cls, weights: Sequence[torch.Tensor], positions: int, allow_tf32: bool) -> "Job":
        single = "tf32" if allow_tf32 else "float32"
        arithmetic = {2: "half", 4: single, 8: "float64"}[weights[0].element_size()]
        return cls(arithmetic, (weights[0].device, *(w.shape for w in weights)), positions)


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

    def __init__(self, kernel: triton.JITFunction, tiles: Mapping[str, Sequence[triton.Config]]):
        self.kernel = kernel
        self.tiles = tiles
        self.fastest: dict[Hashable, triton.Config] = {}

    def __call__(self, job: Job, programs: Programs, *args: Any, **options: Any) -> None:
        def run(tile: triton.Config) -> None:
            # Left to itself, `tl.dot` takes TF32.
            precision = "tf32" if job.arithmetic == "tf32" else "ieee"
            launch(
                self.kernel, programs, *args, PRECISION=precision, **options, **tile.all_kwargs()
            )

        # The interpreter has no registers to run out of, so it takes the largest tile.
        tiles = self.tiles["half"][-1:] if INTERPRETED else self.tiles[job.arithmetic]
        if job.positions < TUNE_FROM or len(tiles) == 1:
            return run(tiles[0])
        layer = (job.arithmetic, job.layer)
        if layer not in self.fastest and not torch.cuda.is_current_stream_capturing():
            self.fastest[layer] = min(tiles, key=lambda tile: _time(partial(run, tile)))
        return run(self.fastest.get(layer, tiles[0]))


def _time(run: Callable[[], None]) -> float:
    try:
        return float(do_bench(run, warmup=2, rep=10, return_mode="median"))
    except triton.OutOfResources:
        return math.inf
