"""One row of a table of results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from hmlgsn_fast.diagnostics.benchmark import Benchmark


class Unavailable(Exception):
    """A case lacks its data or its peer, and is left out."""


@dataclass(frozen=True)
class Case:
    table: str
    row: str
    build: Callable[[], Benchmark]  # when its time comes, since some hold gigabytes
    rounds: int = 7
    # Extra columns, from the fastest peer's time and ours, in seconds.
    columns: Mapping[str, Callable[[float, float], str]] = field(default_factory=dict)


def gflops(flop: float) -> Callable[[float, float], str]:
    return lambda _, ours: f"{flop / ours / 1e9:.0f}"
