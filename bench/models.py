"""Whole models in plain torch, before and after `hf.enable()`."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn

import hmlgsn_fast as hf
from examples.agent import Agent
from examples.language_model import LanguageModel
from examples.lstm_tagger import Tagger
from examples.text_cnn import TextCNN, TextCNN1d
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH, Candidate
from hmlgsn_fast.diagnostics.onnx_peers import exported, forms, onnx_runtime
from hmlgsn_fast.diagnostics.tasks import Trial, tensors

from .case import Case, Makers
from .workloads import SMALL, paper, sick_lengths

TABLE = "Whole models"
WORDS = 5000  # in a vocabulary
_PAPER = paper("HMLGSN", SMALL)

Work = tuple[Any, ...]  # a model, then its inputs


def _ids(*shape: int) -> torch.Tensor:
    return torch.randint(WORDS, shape)


def _hmlgsn() -> Work:
    trial = Trial(_PAPER)
    return trial.twin, trial.x.detach(), trial.lengths


def _tagger() -> Work:
    lengths = sick_lengths(64)
    return Tagger(WORDS, 100, 128, 17), _ids(64, max(lengths)), torch.tensor(lengths)


def _image_cnn() -> Work:
    blocks = [(nn.Conv2d(*sizes, 3), nn.ReLU(), nn.MaxPool2d(2)) for sizes in ((1, 16), (16, 32))]
    model = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(32 * 5 * 5, 10))
    return model, torch.randn(32, 1, 28, 28)


MODELS: dict[str, Callable[[], Work]] = {
    "Kim's text CNN with `Conv2d`, 64 x 40 words": lambda: (TextCNN(WORDS, 300, 100), _ids(64, 40)),
    "the same with `Conv1d`": lambda: (TextCNN1d(WORDS, 300, 100), _ids(64, 40)),
    "HM-LGSN, 128 packed sentences": _hmlgsn,
    "a Bi-LSTM tagger whose layer is a subclass, 64 packed sentences": _tagger,
    "an agent that steps a `GRUCell` of 64, 50 times": lambda: (Agent(), torch.randn(50, 1, 8)),
    "an LSTM language model of 10,000 words, 20 x 35 words": lambda: (
        LanguageModel(10_000, 200, 200, 2),
        _ids(35, 20),
    ),
    "a small image CNN, which the kernels do not serve": _image_cnn,
}


def inference(context: Any, work: Work) -> Candidate:
    return Candidate(partial(work[0].eval(), *work[1:]), tensors, context=context)


def training(context: Any, work: Work) -> Candidate:
    model = copy.deepcopy(work[0])
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> list[torch.Tensor]:
        optimiser.zero_grad()
        logits = tensors(model(*work[1:]))[0].flatten(0, -2)
        nn.functional.cross_entropy(logits, torch.arange(len(logits)) % 2).backward()
        optimiser.step()
        return [logits]

    return Candidate(step, grad=True, context=context)


def _in_onnx_runtime(row: str) -> Makers:
    if MODELS[row] is not _hmlgsn:
        return {ONNX_RUNTIME: lambda work: onnx_runtime(exported(*work))}
    # The exporter fails on a packed sequence that is never padded again.
    ways = forms(ONNX_RUNTIME, _PAPER).items()
    return {name: lambda _, way=way: onnx_runtime(way(Trial(_PAPER))) for name, way in ways}  # type: ignore[misc]


def _case(row: str, make: Callable[[Any, Work], Candidate], others: Makers) -> Case:
    def seeded() -> Work:
        torch.manual_seed(0)
        return MODELS[row]()

    makers = {OURS: partial(make, hf.enable), TORCH: partial(make, nullcontext)}
    return Case(TABLE, f"{row}, {make.__name__}", seeded, {**makers, **others})


CASES = [
    case
    for row in MODELS
    for case in (_case(row, inference, _in_onnx_runtime(row)), _case(row, training, {}))
]
