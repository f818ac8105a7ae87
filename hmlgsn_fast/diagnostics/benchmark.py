"""Implementations of one task: checked to agree, then timed in interleaved rounds."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

OURS, TORCH, ONNX_RUNTIME = "hmlgsn_fast", "eager torch", "ONNX Runtime"


@dataclass(frozen=True)
class Candidate:
    run: Callable[[], Any]
    # The tensors to compare, from what `run` returns; None where candidates compute other things.
    outputs: Callable[[Any], Sequence[Any]] | None = lambda result: result
    grad: bool = False  # the others run in inference mode
    threads: int | None = None  # in place of torch's own count
    # Runs, untimed, before a round's one call: for work that must not be repeated warm.
    setup: Callable[[], None] | None = None
    context: Callable[[], AbstractContextManager[Any]] = nullcontext  # entered outside the timing
    tolerance: float | None = None  # in place of the benchmark's, for fewer bits

    @contextmanager
    def modes(self) -> Iterator[None]:
        threads = torch.get_num_threads()
        if self.threads is not None:
            torch.set_num_threads(self.threads)
        try:
            with self.context(), torch.inference_mode(not self.grad):
                yield
        finally:
            if self.threads is not None:
                torch.set_num_threads(threads)

    def results(self) -> list[torch.Tensor]:
        assert self.outputs is not None
        with self.modes():
            outputs = [torch.as_tensor(each).detach() for each in self.outputs(self.run())]
        return [each.to(torch.promote_types(each.dtype, torch.float32)) for each in outputs]


@dataclass(frozen=True)
class Timings:
    ours: Sequence[str]
    seconds: Mapping[str, Sequence[float]]  # of one call, in each round
    failures: Mapping[str, str] = field(default_factory=dict)
    # Of the candidates with a tolerance of their own, which are never the best peer.
    errors: Mapping[str, float] = field(default_factory=dict)

    def median(self, name: str) -> float:
        return statistics.median(self.seconds[name])

    def fastest(self, family: str) -> str | None:
        """Of the forms of one candidate, whose names are the same up to a comma."""
        forms = (name for name in self.seconds if name.partition(",")[0] == family)
        return min(forms, key=self.median, default=None)

    @property
    def best_peer(self) -> str | None:
        peers = (name for name in self.seconds if name not in (*self.ours, *self.errors))
        return min(peers, key=self.median, default=None)

    def speedup(self, name: str = OURS, peer: str | None = None) -> float:
        return self.median(peer or str(self.best_peer)) / self.median(name)

    def speedup_range(self, peer: str) -> tuple[float, float]:
        """The lowest and the highest in any round, which shows the machine's noise."""
        pairs = zip(self.seconds[peer], self.seconds[OURS], strict=True)
        ratios = [theirs / ours for theirs, ours in pairs]
        return min(ratios), max(ratios)


@dataclass(frozen=True)
class Benchmark:
    candidates: Mapping[str, Candidate]
    ours: Sequence[str] = (OURS,)
    # Gives the right result. By default, the first of ours does.
    reference: Candidate | None = None
    tolerance: float = 1e-4  # as a share of the norm of each right result
    on_gpu: bool = False

    def compare(self) -> tuple[dict[str, str], dict[str, float]]:
        """Why each candidate fails that raises or disagrees; and the errors of `Timings`."""
        compared = {name: each for name, each in self.candidates.items() if each.outputs}
        if not compared:
            return {}, {}
        reference, failures, errors = self.reference or self.candidates[self.ours[0]], {}, {}
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = reference.results()
        for name, candidate in compared.items():
            try:
                actual = expected if candidate is reference else candidate.results()
                if fault := disagreement(actual, expected, candidate.tolerance or self.tolerance):
                    failures[name] = fault
                elif candidate.tolerance:
                    errors[name] = relative_error(actual, expected)
            except Exception as error:  # One failure should not cost the others their timing.
                failures[name] = failure_of(error)
        return failures, errors

    def run(self, rounds: int = 7, seconds: float = 0.12) -> Timings:
        """Each round gives every candidate about `seconds`, so noise falls on all alike."""
        failures, errors = self.compare()
        times: dict[str, list[float]] = {n: [] for n in self.candidates if n not in failures}
        for _ in range(rounds):
            for name, samples in times.items():
                with self.candidates[name].modes():
                    samples.append(self._round(self.candidates[name], seconds))
        return Timings(self.ours, times, failures, errors)

    def _round(self, candidate: Candidate, seconds: float) -> float:
        if candidate.setup is not None:
            candidate.setup()
            return self._per_call(candidate, 1)
        # The first call also warms the caches after the last candidate.
        first = self._per_call(candidate, 1)
        if first > seconds and not self.on_gpu:  # too long for warm caches to matter
            return first
        if self.on_gpu:  # Back to back, as a model makes them: the queue hides launch latency.
            return self._per_call(candidate, max(1, round(seconds / first)))
        times, end = [], time.perf_counter() + seconds - first
        while True:
            times.append(self._per_call(candidate, 1))
            if time.perf_counter() >= end:
                return statistics.median(times)

    def _per_call(self, candidate: Candidate, calls: int) -> float:
        synchronize = torch.cuda.synchronize if self.on_gpu else lambda: None
        synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            candidate.run()
        synchronize()
        return (time.perf_counter() - start) / calls


def relative_error(actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    """Of the worst tensor, as a share of the norm of the expected one."""
    pairs = zip(actual, expected, strict=True)
    errors = [((got - want).norm() / want.norm().clamp(min=1e-30)).item() for got, want in pairs]
    return torch.tensor(errors, dtype=torch.float64).max().item()  # Python's max drops NaN


def disagreement(
    actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor], tolerance: float
) -> str | None:
    for got, want in zip(actual, expected, strict=True):
        if got.shape != want.shape:
            return f"its shape is {tuple(got.shape)}, not {tuple(want.shape)}"
    error = relative_error(actual, expected)
    return None if error <= tolerance else f"its relative error is {error:.3g}"


def failure_of(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:300]


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms")
    return f"{seconds * scale:.3g} {unit}"
