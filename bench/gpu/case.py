"""A GPU benchmark with its targets."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch

from hmlgsn_fast.diagnostics.benchmark import Benchmark, Candidate
from hmlgsn_fast.diagnostics.tasks import tolerance


@dataclass
class Case:
    name: str
    expected: Candidate  # In float32.
    ours: dict[str, Candidate]
    peers: dict[str, Candidate]
    speedup_wanted: float | None = None
    # For the roofline: the fewest bytes that the task must move.
    least_bytes: int | None = None
    tolerance: float = tolerance(torch.bfloat16)

    def replayed(self, on_gpu: bool) -> "Case":
        """The same work from CUDA graphs, which leave out Python. The targets include Python."""
        ours, peers = (
            {name: _replay(work) if on_gpu else work for name, work in works.items()}
            for works in (self.ours, self.peers)
        )
        name = f"{self.name}, graph replay"
        return replace(self, name=name, ours=ours, peers=peers, speedup_wanted=None)

    def benchmark(self, on_gpu: bool) -> Benchmark:
        candidates = self.ours | self.peers
        return Benchmark(candidates, list(self.ours), self.expected, self.tolerance, on_gpu)


def _replay(work: Candidate) -> Candidate:
    """Captures at its first call, so that a failure is reported as this candidate's."""

    @cache
    def captured() -> tuple[torch.cuda.CUDAGraph, Any]:
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                work.run()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph, stream=side):
            return graph, work.run()

    def run() -> Any:
        graph, results = captured()
        graph.replay()
        return results

    return replace(work, run=run)
