"""One row of a table of results, and how to measure it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark

# Its `table`, its `row` and its `columns`; if it was timed, the `seconds` of each round too.
Row = dict[str, Any]


class Unavailable(Exception):
    """A case lacks its data or its peer, and is left out."""


class Failed(Exception):
    """A candidate raised or disagreed, so the case has no figure."""


@dataclass(frozen=True)
class Case:
    """A row that times candidates in turns."""

    table: str
    row: str
    build: Callable[[], Benchmark]  # when its time comes, since some hold gigabytes
    rounds: int = 7
    # Extra columns, from the fastest peer's time and ours, in seconds.
    columns: Mapping[str, Callable[[float, float], str]] = field(default_factory=dict)
    seconds: float = 0.12  # for each candidate in each round
    facts: Mapping[str, Any] = field(default_factory=dict)  # stored with the row, for plots

    def measure(self, quick: bool) -> Row:
        benchmark = self.build()
        timings = benchmark.run(1, 0) if quick else benchmark.run(self.rounds, self.seconds)
        if timings.failures or timings.best_peer is None:
            raise Failed(timings.failures)
        peer, ours = timings.median(timings.best_peer), timings.median(OURS)
        seconds = {name: [float(f"{t:.4g}") for t in ts] for name, ts in timings.seconds.items()}
        columns = {name: cell(peer, ours) for name, cell in self.columns.items()}
        row = {"table": self.table, "row": self.row, "columns": columns, "seconds": seconds}
        return {**row, "beside": list(timings.beside), **self.facts}


@dataclass(frozen=True)
class Reading:
    """A row that measures itself, in processes of its own."""

    table: str
    row: str
    read: Callable[[bool], dict[str, str]]  # the columns, given whether to be quick

    def measure(self, quick: bool) -> Row:
        return {"table": self.table, "row": self.row, "columns": self.read(quick)}


def gflops(flop: float) -> Callable[[float, float], str]:
    return lambda _, ours: f"{flop / ours / 1e9:.0f}"


def compiled(*modules: torch.nn.Module) -> list[Any]:
    """For one shape. Forgets earlier cases, which would pass the limit on recompilations."""
    torch.compiler.reset()
    return [torch.compile(module, dynamic=False) for module in modules]
