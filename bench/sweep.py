"""Each layer against eager torch, at the corners of its range and at shapes drawn at random."""

import random
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import product
from typing import Any

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH, Candidate
from hmlgsn_fast.diagnostics.tasks import DROP_INS, Task, Trial, spread_lengths

from . import peers
from .case import Case

TABLE, FROZEN = "Sweep", peers.FROZEN["float32"]
LAYERS = ("GroupCNN", "ConvBank", *DROP_INS)
SETTINGS = list(product((False, True), (1, 2)))  # backward, threads
SHAPES = 32
MAX_FLOP = 2e9  # of a drawn shape's forward pass, which bounds the sweep's time

_SENTENCES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)
_WORDS = (5, 10, 20, 32, 64, 128, 500)
_FEATURES = (4, 16, 50, 100, 128, 300, 512, 768)
_FILTERS = (16, 32, 50, 100, 128, 256, 300, 512)
_STACK = {
    "hidden_size": (32, 50, 64, 100, 128, 256, 512, 1024),
    "num_layers": (1, 1, 2),
    "bidirectional": (False, True),
}
_OPTIONS: dict[str, dict[str, tuple[Any, ...]]] = {
    "GroupCNN": {"groups": _FILTERS, "widths": ((3, 5, 7), (3, 5, 7), (1, 3, 5), (3,), (5,))},
    "ConvBank": {
        "filters": _FILTERS,
        "widths": ((3, 4, 5), (3, 4, 5), (2, 3, 4), (1, 2), (3,), (7,)),
        "padding": ("valid", "same"),
        "pool": ("words", "words", None),
    },
    "GRU": _STACK,
    "LSTM": _STACK,
}
# Sentences, words, features, and filters or hidden size. Each end of each range is among them.
_CONV_CORNERS = [
    (1, 10, 4, 16),
    (1, 20, 768, 512),
    (1024, 10, 4, 16),
    (1024, 10, 300, 16),
    (8, 1000, 4, 16),
    (16, 64, 4, 512),
]
_RNN_CORNERS = [
    (1, 10, 4, 32),
    (1, 20, 768, 1024),
    (1024, 10, 4, 32),
    (1024, 5, 768, 32),
    (8, 1000, 4, 32),
    (16, 10, 128, 1024),
]


def setting(backward: bool, threads: int) -> str:
    return f"{'with backward' if backward else 'forward'}, {threads} thread{'s' * (threads > 1)}"


def flop(task: Task) -> int:
    """Of the forward pass, in direct form, without the padding."""
    layer = getattr(hf, task.layer)(task.features, **task.options, device="meta")
    weights = sum(each.numel() for each in layer.parameters() if each.dim() > 1)
    return 2 * sum(task.lengths) * weights


def tasks(layer: str) -> list[Task]:
    found = {str(task): task for task in _corners(layer)}
    choose = random.Random(layer).choice
    while len(found) < SHAPES:
        sentences, words = choose(_SENTENCES), choose(_WORDS)
        # Most have no padding, which is torch's best case.
        lengths = spread_lengths(sentences, choose((words, words, words // 4)), words)
        options = {name: choose(values) for name, values in _OPTIONS[layer].items()}
        task = Task(layer, lengths, choose(_FEATURES), options)
        if flop(task) <= MAX_FLOP:
            found[str(task)] = task
    return list(found.values())


def _corners(layer: str) -> Iterator[Task]:
    size = next(iter(_OPTIONS[layer]))
    widths = {} if layer in DROP_INS else {"widths": _OPTIONS[layer]["widths"][0]}
    for sentences, words, features, value in _RNN_CORNERS if layer in DROP_INS else _CONV_CORNERS:
        yield Task(layer, [words] * sentences, features, {size: value, **widths})
    if layer == "GroupCNN":  # the 2018 paper's layer
        for sentences in (1, 64):
            yield Task(layer, [20] * sentences, 300, {"groups": 300, "widths": (5,)})


_TASKS = [task for layer in LAYERS for task in tasks(layer)]


@lru_cache(maxsize=1)
def _trial(index: int) -> Trial:
    return Trial(_TASKS[index])


def _candidate(name: str, backward: bool, threads: int, trial: Trial) -> Candidate:
    return trial.candidate(trial.layer if name == OURS else trial.twin, backward, threads=threads)


def _case(index: int, backward: bool, threads: int) -> Case:
    task = _TASKS[index]
    makers: dict[str, Any] = {n: partial(_candidate, n, backward, threads) for n in (OURS, TORCH)}
    if (backward, threads) == (False, 1):
        makers[FROZEN] = partial(peers.frozen, "float32")
        makers |= peers.in_runtime(ONNX_RUNTIME, task)
    row = f"{task}, {setting(backward, threads)}"
    facts = {"layer": task.layer, "backward": backward, "threads": threads, "flop": flop(task)}
    return Case(TABLE, row, partial(_trial, index), makers, 3, 0.01, facts)


CASES = [_case(index, *each) for index in range(len(_TASKS)) for each in SETTINGS]
