"""Times every contest with pytest-benchmark. Contenders take turns, so noise meets all alike."""

import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import pytest
import torch

from . import encoder, layer, limits, text
from .contest import Contender, check_agreement

CONTESTS = [*layer.CONTESTS, *encoder.CONTESTS, *text.CONTESTS, *limits.CONTESTS]
SECONDS_PER_TURN = 0.12


@lru_cache(maxsize=1)
def contenders(index: int) -> Mapping[str, Contender]:
    torch.set_num_threads(1)
    prepared = CONTESTS[index].prepare()
    check_agreement(prepared)
    return prepared


@pytest.mark.parametrize(
    ("index", "name"),
    [
        pytest.param(index, name, id=f"{contest.table}: {contest.row}: {name}: turn {turn}")
        for index, contest in enumerate(CONTESTS)
        for turn in range(contest.turns)
        for name in contest.names
    ],
)
def test_speed(benchmark: Any, index: int, name: str) -> None:
    contender = contenders(index)[name]
    benchmark.extra_info.update(contest=index, contender=name)
    torch.set_num_threads(contender.threads)
    if contender.setup is not None:
        benchmark.pedantic(contender.run, setup=contender.setup)
        return
    with torch.inference_mode(not contender.trains):
        start = time.perf_counter()
        contender.run()  # warms the caches after the last contender
        rounds = round(SECONDS_PER_TURN / (time.perf_counter() - start))
        benchmark.pedantic(contender.run, rounds=max(1, rounds))
