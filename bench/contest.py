"""A contest: contenders that do the same work, checked against each other, then timed in turns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

OURS = "hmlgsn_fast"


@dataclass(frozen=True)
class Contender:
    run: Callable[[], Any]
    # Runs, untimed, before each timed call: for work that must not be repeated warm.
    setup: Callable[[], None] | None = None
    threads: int = 1
    trains: bool = False  # the others run in inference mode
    # Puts the result in the form that is compared; None where contenders compute different things.
    comparable: Callable[[Any], Any] | None = lambda result: result


@dataclass(frozen=True)
class Contest:
    table: str
    row: str
    names: Sequence[str]  # ours comes first
    prepare: Callable[[], Mapping[str, Contender]]
    turns: int = 7
    # Extra columns, from the fastest peer's time and ours, in seconds.
    notes: Mapping[str, Callable[[float, float], str]] = field(default_factory=dict)


def check_agreement(contenders: Mapping[str, Contender]) -> None:
    expected = None
    for name, contender in contenders.items():
        if contender.comparable is None:
            continue
        with torch.inference_mode(not contender.trains):
            result = contender.comparable(contender.run())
        if expected is None:
            expected = result
        for ours, theirs in zip(expected, result, strict=True):
            ours, theirs = torch.as_tensor(ours).detach(), torch.as_tensor(theirs).detach()
            error = float((ours - theirs).norm() / ours.norm())
            if not error < 1e-4:
                raise AssertionError(f"{name} differs from {OURS} by {error:.2g} of the norm")


def gflops(flop: float) -> Callable[[float, float], str]:
    return lambda _, ours: f"{flop / ours / 1e9:.0f}"
