"""Each layer against its peers, in the paper's shapes and in those that people use."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from hmlgsn_fast.diagnostics.benchmark import OURS, TORCH, Candidate
from hmlgsn_fast.diagnostics.tasks import Task, Trial, tensors

from . import peers
from .case import Case
from .workloads import (
    BATCHES,
    FEATURES,
    LARGE,
    LONG,
    ONE,
    SMALL,
    paper,
    public_sentences,
    sick_lengths,
)

LAYER, ENCODER, DROP_IN = "`GroupCNN`", "`HMLGSN`", "Drop-in layers"
FORWARD, BACKWARD = ", forward", ", with backward"
CELLS = f"`HMLGSN`'s other cells, {SMALL}"
SICK_PAIRS, PAIRS_PER_STEP = 4500, 32

_STACK = {"hidden_size": 128, "num_layers": 2, "bidirectional": True}
_OF_2018 = {"groups": 300, "widths": (5,)}
_WIDE = {"hidden_size": 512, "num_layers": 2}
UNPACKED = "Bi-LSTM, 2 layers of 128, 64 x 32 words unpacked"
TEXT_CNN = "text CNN, 100 filters of widths 3, 4, 5, 64 x 32 words"
DROP_IN_TASKS = {
    "Bi-GRU, 2 layers of 128, 64 packed sentences": Task("GRU", sick_lengths(64), 300, _STACK),
    "Bi-LSTM, 2 layers of 128, 64 packed sentences": Task("LSTM", sick_lengths(64), 300, _STACK),
    "GRU of 128, one sequence of 500 words": Task("GRU", [500], 128, {"hidden_size": 128}),
    UNPACKED: Task("LSTM", [32] * 64, 300, _STACK),  # where torch's LSTM runs in oneDNN
    TEXT_CNN: Task("ConvBank", [32] * 64, 300, {"filters": 100, "widths": (3, 4, 5)}),
    "LSTM of 128, one sequence of 500 words": Task("LSTM", [500], 128, {"hidden_size": 128}),
    "LSTM, 2 layers of 200, 20 x 35 words unpacked": Task(
        "LSTM", [35] * 20, 200, {"hidden_size": 200, "num_layers": 2}
    ),
}
STREAMS = {
    "one step, `GRU(64, 64)`": Task("GRU", [1], 64, {"hidden_size": 64}, True),
    "one step, `GRU(512, 512, num_layers=2)`": Task("GRU", [1], 512, _WIDE, True),
    "one step, `LSTM(257, 128, num_layers=2)`": Task(
        "LSTM", [1], 257, {"hidden_size": 128, "num_layers": 2}, True
    ),
    "one step, `LSTM(512, 512, num_layers=2)`": Task("LSTM", [1], 512, _WIDE, True),
    "150 steps of one sequence, `LSTM(512, 512, num_layers=2)`": Task("LSTM", [150], 512, _WIDE),
}
_TRAINED = {
    SMALL: paper("GroupCNN", SMALL),
    LONG: paper("GroupCNN", LONG),
    "the 2018 layer, 64 x 20 words": Task("GroupCNN", [20] * 64, FEATURES, _OF_2018),
    "the 2018 layer, one sentence of 20 words": Task("GroupCNN", [20], FEATURES, _OF_2018),
    "8 x 1,000 words of 4 features": Task("GroupCNN", [1000] * 8, 4),
}
# The forward rows that frozen layers run in too.
_FROZEN = [(DROP_IN, row) for row in (*STREAMS, UNPACKED)]
_FROZEN += [(LAYER, ONE), (ENCODER, ONE), (ENCODER, LONG)]


def forward(table: str, row: str, task: Task) -> Case:
    makers = peers.forward(task)
    if (table, row) in _FROZEN:
        makers |= {name: partial(peers.frozen, bits) for bits, name in peers.FROZEN.items()}
    # A burst of noise must span a whole round, or it slows one candidate and not the next.
    timing = (35, 0.01) if sum(task.lengths) <= 10 else (5 if row == LARGE else 7, 0.05)
    return Case(table + FORWARD, row, partial(Trial, task), makers, *timing)


def backward(table: str, row: str, task: Task) -> Case:
    return Case(table + BACKWARD, row, partial(Trial, task), peers.in_torch(task, True))


def paper_forward(table: str, layer: str) -> list[Case]:
    """The last row is the peers' best case: batches of like length, which are hardly padded."""

    def trials() -> list[Trial]:
        batches = torch.tensor(BATCHES[LARGE]).sort(descending=True).values.split(64)
        return [Trial(Task(layer, batch.tolist(), FEATURES)) for batch in batches]

    def in_turn(make: peers.Maker, trials: list[Trial]) -> Candidate:
        parts: list[Any] = list(map(make, trials))
        return Candidate(
            lambda: [(part.outputs, part.run()) for part in parts],
            lambda results: tensors([outputs(result) for outputs, result in results]),
            tolerance=parts[0].tolerance,
        )

    makers = peers.forward(paper(layer, LARGE), compiles=False)
    in_turns = {name: partial(in_turn, make) for name, make in makers.items()}
    return [
        *(forward(table, batch, paper(layer, batch)) for batch in BATCHES),
        Case(table + FORWARD, f"{LARGE}, sorted into batches of 64", trials, in_turns, 5),
    ]


def from_ids(trained: bool, name: str, trial: Trial) -> Candidate:
    """Both sides of 64 random pairs of SICK's training file."""
    numbers: dict[str, int] = {}  # 0 is the padding
    sentences = [
        [numbers.setdefault(word, len(numbers) + 1) for word in text.lower().split()]
        for text in public_sentences("sick/SICK_train.txt")
    ]
    starts = random.Random(0).sample(range(0, len(sentences), 2), 64)
    batch = [torch.tensor(sentences[start + side]) for side in (0, 1) for start in starts]
    ids, lengths = nn.utils.rnn.pad_sequence(batch, True), torch.tensor(list(map(len, batch)))
    torch.manual_seed(0)
    table = nn.Embedding(len(numbers) + 1, FEATURES, padding_idx=0).requires_grad_(trained)
    net = trial.layer if name == OURS else trial.twin
    leaves = [*[table.weight] * trained, *net.parameters()]

    def run() -> list[torch.Tensor]:
        out = net.encode_ids(ids, lengths, table) if name == OURS else net(table(ids), lengths)
        return [out, *torch.autograd.grad(out.sum(), leaves)]

    return Candidate(run, trial.comparable, grad=True)


def epoch(name: str, trial: Trial) -> Candidate:
    """AdamW steps on random vectors in SICK's lengths; both sides of a pair are one batch."""
    net, labels, batches = trial.layer, torch.rand(PAIRS_PER_STEP), []
    for seed in range(-(-SICK_PAIRS // PAIRS_PER_STEP)):
        lengths = torch.tensor(sick_lengths(2 * PAIRS_PER_STEP, seed))
        is_real = torch.arange(int(lengths.max()))[:, None] < lengths[:, None, None]
        batches.append((torch.randn(*is_real.shape[:2], FEATURES) / 4 * is_real, lengths))
    model, encode = (net, net.encode) if name == OURS else (trial.twin, trial.twin)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def train() -> None:
        for batch in batches:
            optimiser.zero_grad()
            scores = net.similarity(net.distance(*encode(*batch).chunk(2)))
            nn.functional.mse_loss(scores, labels).backward()
            optimiser.step()

    return Candidate(train, outputs=None, grad=True)


def training(row: str, make: Callable[[str, Trial], Candidate], rounds: int = 7) -> Case:
    makers = {name: partial(make, name) for name in (OURS, TORCH)}
    return Case(ENCODER + BACKWARD, row, partial(Trial, paper("HMLGSN", SMALL)), makers, rounds)


def other_cell(cell: str, backward: bool) -> Case:
    """The two compute different things; `hmlgsn check` compares each with its reference."""

    def make(cell: str, _: None) -> Candidate:
        trial = Trial(paper("HMLGSN", SMALL, cell=cell))
        return Candidate(trial.candidate(trial.layer, backward).run, None, backward)

    makers = {OURS: partial(make, cell), 'our cell="gru"': partial(make, "gru")}
    return Case(CELLS, f'cell="{cell}"' + BACKWARD * backward, lambda: None, makers)


LAYER_CASES = [
    *paper_forward(LAYER, "GroupCNN"),
    *(backward(LAYER, row, task) for row, task in _TRAINED.items()),
]
ENCODER_CASES = [
    *paper_forward(ENCODER, "HMLGSN"),
    backward(ENCODER, SMALL, paper("HMLGSN", SMALL)),
    training("128 sentences from ids, trained embedding", partial(from_ids, True)),
    training("128 sentences from ids, frozen embedding", partial(from_ids, False)),
    training("an epoch of SICK's size", epoch, 1),
    *(other_cell(cell, both) for cell in ("lstm", "paper-gru") for both in (False, True)),
]
DROP_IN_CASES = [
    *(forward(DROP_IN, row, task) for row, task in (DROP_IN_TASKS | STREAMS).items()),
    *(backward(DROP_IN, row, task) for row, task in DROP_IN_TASKS.items()),
]
FROZEN_CASES = [
    case
    for case in (*LAYER_CASES, *ENCODER_CASES, *DROP_IN_CASES)
    if peers.FROZEN["int8"] in case.makers
]
