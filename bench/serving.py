"""Whole models, frozen or under `hf.enable()`, against the runtimes that people export them to."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import OURS, TORCH, Candidate
from hmlgsn_fast.diagnostics.onnx_peers import Program, exported
from hmlgsn_fast.diagnostics.tasks import tensors

from . import peers
from .architectures import ARCHITECTURES, built
from .case import Case

TABLE = "Whole frozen models"

Work = tuple[nn.Module, Tensor]


def in_torch(work: Work, **options: Any) -> Candidate:
    model, x = work
    return Candidate(partial(model, x), tensors, **options)


def frozen(precision: str, work: Work) -> Candidate:
    """In whole numbers, the error is published and not judged."""
    model, x = work
    allowed = 1e-5 if precision == "float32" else math.inf
    return in_torch((hf.freeze(model, precision), x), tolerance=allowed)


def in_runtime(load: Callable[[Program], Candidate], work: Work) -> Candidate:
    return load(exported(*work))


_MAKERS: dict[str, Callable[[Work], Candidate]] = {
    OURS: partial(in_torch, context=hf.enable),
    TORCH: in_torch,
    **{name: partial(frozen, precision) for precision, name in peers.FROZEN.items()},
    **{name: partial(in_runtime, load) for name, load in (peers.RUNTIMES | peers.NARROW).items()},
}
CASES = [Case(TABLE, row, partial(built, row), _MAKERS, 7, 0.1) for row in ARCHITECTURES]
