"""One row of a table of results, and how to measure it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hmlgsn_fast.diagnostics.benchmark import Benchmark, Candidate

# Its `table` and its `row`; then `seconds` and `errors` as in `Timings`, or its own `columns`.
Row = dict[str, Any]
# Ours, then the peers: each by its name, as a function of the case's subject.
Makers = Mapping[str, Callable[[Any], Candidate]]


class Unavailable(Exception):
    """A case lacks its data or its peer, and is left out."""


class Failed(Exception):
    """A candidate raised or disagreed, so the case has no figure."""


@dataclass(frozen=True, eq=False)
class Case:
    """A row that times candidates in turns."""

    table: str
    row: str
    subject: Callable[[], Any]  # what they share, made when its time comes: some hold gigabytes
    makers: Makers
    rounds: int = 7
    seconds: float = 0.05  # for each candidate in each round
    facts: Mapping[str, Any] = field(default_factory=dict)  # stored with the row

    def benchmark(self, names: Iterable[str]) -> Benchmark:
        subject = self.subject()
        return Benchmark({name: self.makers[name](subject) for name in names})

    def measure(self, quick: bool) -> Row:
        benchmark = self.benchmark(self.makers)
        timings = benchmark.run(1, 0) if quick else benchmark.run(self.rounds, self.seconds)
        if timings.failures:
            raise Failed(timings.failures)
        seconds = {name: [float(f"{t:.4g}") for t in ts] for name, ts in timings.seconds.items()}
        errors = {name: float(f"{error:.2g}") for name, error in timings.errors.items()}
        return {"seconds": seconds, "errors": errors, **self.facts}


@dataclass(frozen=True, eq=False)
class Reading:
    """A row that measures itself, in processes of its own."""

    table: str
    row: str
    read: Callable[[bool], dict[str, str]]  # the columns, given whether to be quick

    def measure(self, quick: bool) -> Row:
        return {"columns": self.read(quick)}
