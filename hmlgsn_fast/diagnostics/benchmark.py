"""Implementations of one task: checked to agree, then timed in interleaved rounds."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

OURS = "hmlgsn_fast"


@dataclass(frozen=True)
class Candidate:
    run: Callable[[], Any]
    # The tensors to compare, from what `run` returns; None where candidates compute other things.
    outputs: Callable[[Any], Sequence[Any]] | None = lambda result: result
    grad: bool = False  # the others run in inference mode
    threads: int | None = None  # in place of torch's own count
    # Runs, untimed, before a round's one call: for work that must not be repeated warm.
    setup: Callable[[], None] | None = None


@dataclass(frozen=True)
class Timings:
    ours: Sequence[str]
    seconds: Mapping[str, Sequence[float]]  # of one call, in each round
    failures: Mapping[str, str] = field(default_factory=dict)
    beside: Sequence[str] = ()

    def median(self, name: str) -> float:
        return statistics.median(self.seconds[name])

    @property
    def best_peer(self) -> str | None:
        peers = (name for name in self.seconds if name not in (*self.ours, *self.beside))
        return min(peers, key=self.median, default=None)

    def speedup(self, name: str = OURS) -> float:
        assert self.best_peer is not None
        return self.median(self.best_peer) / self.median(name)

    def speedup_range(self, name: str = OURS) -> tuple[float, float]:
        """The lowest and the highest in any round, which shows the machine's noise."""
        assert self.best_peer is not None
        pairs = zip(self.seconds[self.best_peer], self.seconds[name], strict=True)
        ratios = [peer / ours for peer, ours in pairs]
        return min(ratios), max(ratios)


@dataclass(frozen=True)
class Benchmark:
    candidates: Mapping[str, Candidate]
    ours: Sequence[str] = (OURS,)
    # Gives the right result. By default, the first of ours does.
    reference: Candidate | None = None
    tolerance: float = 1e-4  # as a share of the norm of each right result
    on_gpu: bool = False
    beside: Sequence[str] = ()  # peers that are reported apart, and are never the best peer

    def failures(self) -> dict[str, str]:
        """Each candidate that raises or disagrees with the reference, with the reason."""
        compared = {name: each for name, each in self.candidates.items() if each.outputs}
        if not compared:
            return {}
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = _outputs(self.reference or self.candidates[self.ours[0]])
        reasons = {}
        for name, candidate in compared.items():
            try:
                reasons[name] = disagreement(_outputs(candidate), expected, self.tolerance)
            except Exception as error:  # One failure should not cost the others their timing.
                reasons[name] = failure_of(error)
        return {name: reason for name, reason in reasons.items() if reason}

    def run(self, rounds: int = 7, seconds: float = 0.12) -> Timings:
        """Each round gives every candidate about `seconds`, so noise falls on all alike."""
        failures = self.failures()
        times: dict[str, list[float]] = {n: [] for n in self.candidates if n not in failures}
        for _ in range(rounds):
            for name, samples in times.items():
                with _modes_of(self.candidates[name]):
                    samples.append(self._round(self.candidates[name], seconds))
        return Timings(self.ours, times, failures, self.beside)

    def _round(self, candidate: Candidate, seconds: float) -> float:
        if candidate.setup is not None:
            candidate.setup()
            return self._per_call(candidate, 1)
        # The first call also warms the caches after the last candidate.
        first = self._per_call(candidate, 1)
        if first > seconds and not self.on_gpu:  # too long for warm caches to matter
            return first
        calls = max(1, round(seconds / first))
        if self.on_gpu:  # Back to back, as a model makes them: the queue hides launch latency.
            return self._per_call(candidate, calls)
        return statistics.median(self._per_call(candidate, 1) for _ in range(calls))

    def _per_call(self, candidate: Candidate, calls: int) -> float:
        synchronize = torch.cuda.synchronize if self.on_gpu else lambda: None
        synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            candidate.run()
        synchronize()
        return (time.perf_counter() - start) / calls


def disagreement(
    actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor], tolerance: float
) -> str | None:
    """None if each tensor is within `tolerance`, as a share of the norm of the expected one."""
    errors = []
    for got, want in zip(actual, expected, strict=True):
        if got.shape != want.shape:
            return f"its shape is {tuple(got.shape)}, not {tuple(want.shape)}"
        errors.append(((got - want).norm() / want.norm().clamp(min=1e-30)).item())
    worst = torch.tensor(errors, dtype=torch.float64).max().item()  # Python's max drops NaN
    return None if worst <= tolerance else f"its relative error is {worst:.3g}"


def failure_of(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:300]


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms")
    return f"{seconds * scale:.3g} {unit}"


def _outputs(candidate: Candidate) -> list[torch.Tensor]:
    assert candidate.outputs is not None
    with _modes_of(candidate):
        outputs = candidate.outputs(candidate.run())
    widened = (torch.as_tensor(output).detach() for output in outputs)
    return [output.to(torch.promote_types(output.dtype, torch.float32)) for output in widened]


@contextmanager
def _modes_of(candidate: Candidate) -> Iterator[None]:
    threads = torch.get_num_threads()
    if candidate.threads is not None:
        torch.set_num_threads(candidate.threads)
    try:
        with torch.inference_mode(not candidate.grad):
            yield
    finally:
        if candidate.threads is not None:
            torch.set_num_threads(threads)
