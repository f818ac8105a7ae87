"""`pytest bench`: each candidate of each timed row, under pytest-benchmark."""

from typing import Any

import pytest

from hmlgsn_fast.diagnostics.benchmark import OURS

from .__main__ import ALL, label, one_thread
from .case import Case, Unavailable

CANDIDATES = [
    pytest.param(case, name, id=f"{label(case)}: {name}")
    for case in ALL
    if isinstance(case, Case)
    for name in case.makers
]


@pytest.mark.parametrize(("case", "name"), CANDIDATES)
def test_speed(benchmark: Any, case: Case, name: str) -> None:
    benchmark.group, benchmark.name = label(case), name
    with one_thread():
        try:
            both = case.benchmark(case.makers.keys() & {OURS, name})
            assert not both.compare()[0]
            candidate = both.candidates[name]
            with candidate.modes():
                if candidate.setup:
                    benchmark.pedantic(candidate.run, setup=candidate.setup, rounds=case.rounds)
                else:
                    benchmark(candidate.run)
        except Unavailable as reason:
            pytest.skip(str(reason))
