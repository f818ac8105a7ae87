"""A GPU benchmark with its targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from hmlgsn_fast.diagnostics.benchmark import Benchmark, Candidate

Work = Callable[[], Sequence[Tensor]]

# One rounding to bfloat16 is at most 2^-8, and plain torch makes one after each operator.
TOLERANCE = 8 * 2.0**-8
TF32_TOLERANCE = 8 * 2.0**-11


@dataclass
class Case:
    name: str
    expected: Work  # In float32.
    ours: dict[str, Work]
    peers: dict[str, Work]
    speedup_wanted: float | None = None
    # For the roofline: the fewest bytes that the task must move.
    least_bytes: int | None = None
    tolerance: float = TOLERANCE

    def replayed(self, on_gpu: bool) -> "Case":
        """The same work from CUDA graphs, which leave out Python. The targets include Python."""
        ours, peers = (
            {name: _replay(work) if on_gpu else work for name, work in works.items()}
            for works in (self.ours, self.peers)
        )
        name = f"{self.name}, graph replay"
        return replace(self, name=name, ours=ours, peers=peers, speedup_wanted=None)

    def benchmark(self, on_gpu: bool) -> Benchmark:
        works = self.ours | self.peers
        candidates = {name: Candidate(work, grad=True) for name, work in works.items()}
        reference = Candidate(self.expected, grad=True)
        return Benchmark(candidates, list(self.ours), reference, self.tolerance, on_gpu)


def _replay(work: Work) -> Work:
    """Captures at its first call, so that a failure is reported as this candidate's."""

    @cache
    def captured() -> tuple[torch.cuda.CUDAGraph, Sequence[Tensor]]:
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                work()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph, stream=side):
            return graph, work()

    def run() -> Sequence[Tensor]:
        graph, results = captured()
        graph.replay()
        return results

    return run
