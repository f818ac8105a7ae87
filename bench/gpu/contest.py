"""Rivals at one task: checked to agree, then timed in turn."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Work = Callable[[], Sequence[Tensor]]

# Relative to the norm of each true result. One rounding to bfloat16 is at most 2^-8, and plain
# torch makes one after each operator.
TOLERANCE = 8 * 2.0**-8


@dataclass
class Contest:
    name: str
    expected: Work  # In float32.
    ours: dict[str, Work]
    rivals: dict[str, Work]
    speedup_wanted: float | None = None
    # For the roofline: the fewest bytes that the task must move.
    least_bytes: int | None = None


def disqualified(contest: Contest) -> dict[str, str]:
    """Each contender that raises or disagrees with `expected`, with the reason."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = [result.detach() for result in contest.expected()]
    reasons = {}
    for name, work in (contest.ours | contest.rivals).items():
        try:
            pairs = zip(work(), expected, strict=True)
            errors = [(got.detach().float() - want).norm() / want.norm() for got, want in pairs]
        except Exception as error:  # One failure should not cost the others their turn.
            reasons[name] = f"{type(error).__name__}: {error}"[:300]
            continue
        if not (worst := torch.stack(errors).max().item()) <= TOLERANCE:
            reasons[name] = f"its relative error is {worst:.3g}"
    return reasons


def microseconds(
    contenders: dict[str, Work], device: torch.device, rounds: int, seconds: float
) -> dict[str, dict[str, float]]:
    """Quartiles of the time of a call among calls made back to back, Python included.

    Contenders take turns within each round, so a drift in the GPU's clock falls on all alike.
    """

    def per_call(work: Work, calls: int) -> float:
        synchronise = torch.cuda.synchronize if device.type == "cuda" else lambda: None
        synchronise()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        synchronise()
        return (time.perf_counter() - start) / calls

    calls = {name: 1 + int(seconds / per_call(work, 3)) for name, work in contenders.items()}
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            samples[name].append(1e6 * per_call(work, calls[name]))
    return {
        name: dict(zip(("q1", "median", "q3"), statistics.quantiles(times), strict=True))
        for name, times in samples.items()
    }
