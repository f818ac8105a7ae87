"""A GPU benchmark with its targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from hmlgsn_fast.diagnostics.benchmark import Benchmark, Candidate

Work = Callable[[], Sequence[Tensor]]

# One rounding to bfloat16 is at most 2^-8, and plain torch makes one after each operator.
TOLERANCE = 8 * 2.0**-8


@dataclass
class Case:
    name: str
    expected: Work  # In float32.
    ours: dict[str, Work]
    peers: dict[str, Work]
    speedup_wanted: float | None = None
    # For the roofline: the fewest bytes that the task must move.
    least_bytes: int | None = None

    def benchmark(self, on_gpu: bool) -> Benchmark:
        works = self.ours | self.peers
        candidates = {name: Candidate(work, grad=True) for name, work in works.items()}
        reference = Candidate(self.expected, grad=True)
        return Benchmark(candidates, list(self.ours), reference, TOLERANCE, on_gpu)
