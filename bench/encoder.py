"""`HMLGSN` against its peers."""

import copy
import random
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark, Candidate
from hmlgsn_fast.diagnostics.peers import Encoder

from . import onnx_peers
from .case import Case, compiled, gflops
from .workloads import (
    FEATURES,
    GRU_FLOP,
    LARGE,
    LAYER_FLOP,
    LONG,
    ONE,
    SMALL,
    Workload,
    public_sentences,
    sick_lengths,
)

FORWARD, BACKWARD = "Encoder, forward", "Encoder, forward and backward"
EAGER, COMPILED = "nn.Conv1d and nn.GRU", "torch.compile"
SICK_PAIRS, PAIRS_PER_STEP = 4500, 32


def make_network() -> tuple[hf.HMLGSN, list[nn.Conv1d], nn.GRU]:
    torch.manual_seed(0)
    net: Any = hf.HMLGSN(FEATURES, dropout=0, backend="cpu").eval()
    return net, net.cnn.to_convs(), net.rnn.to_gru()


def forward(work: Workload, *, sort: bool = False) -> Benchmark:
    net, convs, gru = make_network()
    batches = work.sorted_batches() if sort else [(work.x, work.lengths)]
    arrays = [(x.numpy(), lengths.int().numpy()) for x, lengths in batches]

    def each(encode: Callable[..., Any], inputs: list[Any]) -> list[Any]:
        return [encode(*batch) for batch in inputs]

    runs = {
        OURS: partial(each, net.encode, batches),
        EAGER: partial(each, Encoder(convs, gru), batches),
    }
    runs |= {name: partial(each, peer, arrays) for name, peer in onnx_peers.encoders(net).items()}
    return Benchmark({name: Candidate(run) for name, run in runs.items()}, beside=onnx_peers.BESIDE)


def torch_peers(convs: list[nn.Conv1d], gru: nn.GRU) -> dict[str, nn.Module]:
    partly_compiled = Encoder(convs, gru)  # torch.compile does not trace nn.GRU
    (partly_compiled.convs,) = compiled(partly_compiled.convs)
    return {EAGER: Encoder(convs, gru), COMPILED: partly_compiled}


def gradients(encode: Callable[..., Tensor], leaves: list[Any], *inputs: Any) -> Candidate:
    return Candidate(lambda: torch.autograd.grad(encode(*inputs).sum(), leaves), grad=True)


def training(work: Workload) -> Benchmark:
    net, convs, gru = make_network()
    encoders: dict[str, Any] = {OURS: net.encode, **torch_peers(convs, gru)}
    arguments = list(net.parameters()), work.x, work.lengths
    candidates = {name: gradients(encode, *arguments) for name, encode in encoders.items()}
    return Benchmark(candidates, beside=[COMPILED])


@cache
def sick_ids() -> tuple[Tensor, Tensor, int]:
    """Both sides of 64 random pairs of SICK's training file: ids, lengths, and the vocabulary."""
    ids: dict[str, int] = {}  # 0 is the padding
    sentences = [
        torch.tensor([ids.setdefault(word, len(ids) + 1) for word in text.lower().split()])
        for text in public_sentences("sick/SICK_train.txt")
    ]
    starts = random.Random(0).sample(range(0, len(sentences), 2), 64)
    batch = [sentences[start + side] for side in (0, 1) for start in starts]
    return nn.utils.rnn.pad_sequence(batch, True), torch.tensor(list(map(len, batch))), len(ids) + 1


def training_from_ids(trained: bool) -> Benchmark:
    ids, lengths, vocabulary = sick_ids()
    net, convs, gru = make_network()
    embedding = nn.Embedding(vocabulary, FEATURES, padding_idx=0).requires_grad_(trained)
    embedding.weight.detach().div_(4)  # as in the other rows
    leaves = [*net.parameters(), *[embedding.weight] * trained]
    candidates = {OURS: gradients(net.encode_ids, leaves, ids, lengths, embedding)}
    for name, peer in torch_peers(convs, gru).items():
        candidates[name] = gradients(lambda peer: peer(embedding(ids), lengths), leaves, peer)
    return Benchmark(candidates, beside=[COMPILED])


def other_cell(cell: str, backward: bool) -> Benchmark:
    """The two compute different things; `hmlgsn check` compares each with its reference."""
    candidates = {}
    for name, kind in ((OURS, cell), ('cell="gru"', "gru")):
        torch.manual_seed(0)
        net = hf.HMLGSN(FEATURES, dropout=0, backend="cpu", cell=kind).eval()
        step = gradients(net.encode, list(net.parameters()), SMALL.x, SMALL.lengths).run
        run = step if backward else partial(net.encode, SMALL.x, SMALL.lengths)
        candidates[name] = Candidate(run, outputs=None, grad=backward)
    return Benchmark(candidates)


def epoch() -> Benchmark:
    """AdamW steps on random vectors in SICK's lengths; both sides of a pair are one batch."""
    net, convs, gru = make_network()
    peer = copy.deepcopy(Encoder(convs, gru))
    steps = range(-(-SICK_PAIRS // PAIRS_PER_STEP))
    batches = [Workload("", sick_lengths(2 * PAIRS_PER_STEP, seed)) for seed in steps]
    inputs, labels = [(work.x, work.lengths) for work in batches], torch.rand(PAIRS_PER_STEP)

    def train(model: nn.Module, encode: Callable[..., Tensor]) -> None:
        optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
        for x, lengths in inputs:
            optimiser.zero_grad()
            scores = net.similarity(net.distance(*encode(x, lengths).chunk(2)))
            nn.functional.mse_loss(scores, labels).backward()
            optimiser.step()

    return Benchmark(
        {
            OURS: Candidate(partial(train, net, net.encode), grad=True, outputs=None),
            EAGER: Candidate(partial(train, peer, peer), grad=True, outputs=None),
        }
    )


def _forward_case(work: Workload, *, sort: bool = False) -> Case:
    return Case(
        FORWARD,
        work.name + ", sorted into batches of 64" * sort,
        partial(forward, work, sort=sort),
        columns={"GFLOP/s": gflops((LAYER_FLOP + GRU_FLOP) * sum(work.word_counts))},
    )


CASES = [
    *(_forward_case(work) for work in (ONE, SMALL, LARGE, LONG)),
    _forward_case(LARGE, sort=True),
    Case(BACKWARD, SMALL.name, partial(training, SMALL)),
    Case(BACKWARD, "the same from ids, trained embedding", partial(training_from_ids, True)),
    Case(BACKWARD, "the same from ids, frozen embedding", partial(training_from_ids, False)),
    Case(BACKWARD, "an epoch of SICK's size", epoch, 2),
    *(
        Case(
            f"Encoder's other cells, {SMALL.name}",
            f'cell="{cell}"' + ", with backward" * backward,
            partial(other_cell, cell, backward),
            columns={"time, as a multiple": lambda gru, ours: f"{ours / gru:.2f}"},
        )
        for cell in ("lstm", "paper-gru")
        for backward in (False, True)
    ),
]
