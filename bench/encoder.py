"""`HMLGSN` against its peers."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark, Candidate

from . import onnx_peers
from .case import Case, gflops
from .torch_peers import Encoder
from .workloads import (
    FEATURES,
    GRU_FLOP,
    LARGE,
    LAYER_FLOP,
    LONG,
    ONE,
    SMALL,
    Workload,
    sick_lengths,
)

EAGER = "nn.Conv1d and nn.GRU"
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
    for form in onnx_peers.FORMS:
        runs[form] = partial(each, onnx_peers.encoder(form, net), arrays)
    return Benchmark({name: Candidate(run) for name, run in runs.items()})


def training(work: Workload) -> Benchmark:
    net, convs, gru = make_network()

    def step(encode: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(encode(work.x, work.lengths).sum(), list(net.parameters()))

    encoders: dict[str, Callable[..., Tensor]] = {OURS: net.encode, EAGER: Encoder(convs, gru)}
    return Benchmark(
        {name: Candidate(partial(step, encode), grad=True) for name, encode in encoders.items()}
    )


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
        "Encoder, forward",
        work.name + ", sorted into batches of 64" * sort,
        partial(forward, work, sort=sort),
        columns={"GFLOP/s": gflops((LAYER_FLOP + GRU_FLOP) * sum(work.word_counts))},
    )


CASES = [
    *(_forward_case(work) for work in (ONE, SMALL, LARGE, LONG)),
    _forward_case(LARGE, sort=True),
    Case("Encoder, forward and backward", SMALL.name, partial(training, SMALL)),
    Case("Encoder, forward and backward", "an epoch of SICK's size", epoch, 2),
]
