"""The layers under `torch.autocast` in bfloat16, against each peer's own bfloat16."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from hmlgsn_fast.diagnostics.benchmark import OURS, TORCH, Candidate
from hmlgsn_fast.diagnostics.tasks import Task, Trial

from . import peers
from .case import Case, Unavailable
from .workloads import LONG, ONE, SMALL, paper

TABLE = "Under autocast, in bfloat16"
LOWERED = "under autocast"  # ours; `OURS` is in float32, and is what errors are measured against

_STACK = {"hidden_size": 256, "num_layers": 2}


def _lowered(module: str, backward: bool, trial: Trial) -> Candidate:
    return trial.under_autocast(getattr(trial, module), backward, tolerance=math.inf)


def _trial(task: Task) -> Trial:
    if not torch.cpu._is_avx512_bf16_supported():
        raise Unavailable("needs a processor with AVX-512 bfloat16")
    return Trial(task)


def _case(row: str, task: Task, backward: bool = False) -> Case:
    makers: dict[str, Callable[[Any], Candidate]] = {
        OURS: lambda trial: trial.candidate(trial.layer, backward),
        LOWERED: partial(_lowered, "layer", backward),
        TORCH: partial(_lowered, "twin", backward),
    }
    if not backward and peers.OPENVINO_BF16 in peers.NARROW:
        makers |= peers.in_runtime(peers.OPENVINO_BF16, task)
    if task.layer == "HMLGSN":
        makers[peers.FROZEN["int16"]] = partial(peers.frozen, "int16")
    timing = (35, 0.01) if sum(task.lengths) <= 10 else (7, 0.05)
    return Case(TABLE, row, partial(_trial, task), makers, *timing)


CASES = [
    *(_case(f"`GroupCNN`, {batch}", paper("GroupCNN", batch)) for batch in (ONE, LONG)),
    *(_case(f"`HMLGSN`, {batch}", paper("HMLGSN", batch)) for batch in (ONE, SMALL, LONG)),
    *(
        _case(
            f"{cell}, 2 layers of 256, 32 x 40 words{', with backward' * backward}",
            Task(cell, [40] * 32, 256, _STACK),
            backward,
        )
        for cell in ("LSTM", "GRU")
        for backward in (False, True)
    ),
]
