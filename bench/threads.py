"""Two threads, against ONNX Runtime on two: the paper's model, and the whole frozen models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, Candidate
from hmlgsn_fast.diagnostics.onnx_peers import Program, forms, onnx_runtime
from hmlgsn_fast.diagnostics.tasks import Trial

from . import peers, serving
from .architectures import ARCHITECTURES, built
from .case import Case
from .workloads import LONG, SMALL, paper

TABLE = "Two threads, over ONNX Runtime on two"
THREADS = 2

_runtime = partial(onnx_runtime, threads=THREADS)


def _threaded(make: Callable[[Any], Candidate], subject: Any) -> Candidate:
    return replace(make(subject), threads=THREADS)


def _written(form: Callable[[Trial], Program], trial: Trial) -> Candidate:
    return _runtime(form(trial))


def _case(
    row: str,
    subject: Callable[[], Any],
    ours: tuple[Callable[[Any], Candidate], Callable[[Any], Candidate]],
    theirs: dict[str, Callable[[Any], Candidate]],
) -> Case:
    """`ours` are in float32, and frozen in int16."""
    names = (OURS, peers.FROZEN["int16"])
    makers = {name: partial(_threaded, make) for name, make in zip(names, ours, strict=True)}
    return Case(TABLE, row, subject, {**makers, **theirs}, 7, 0.1)


def _encoder(batch: str) -> Case:
    task = paper("HMLGSN", batch)
    ours = (lambda trial: trial.candidate(trial.layer), partial(peers.frozen, "int16"))
    theirs: Any = {name: partial(_written, way) for name, way in forms(ONNX_RUNTIME, task).items()}
    return _case(f"`HMLGSN`, {batch}", partial(Trial, task), ours, theirs)


def _whole_model(name: str) -> Case:
    ours = (partial(serving.frozen, "float32"), partial(serving.frozen, "int16"))
    theirs: Any = {ONNX_RUNTIME: partial(serving.in_runtime, _runtime)}
    return _case(f"frozen: {name.partition(',')[0]}", partial(built, name), ours, theirs)


CASES = [_encoder(SMALL), _encoder(LONG), *map(_whole_model, ARCHITECTURES)]
