"""`GroupCNN` against its peers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark, Candidate

from . import onnx_peers
from .case import Case, gflops
from .torch_peers import Convs, ShiftedAdds
from .workloads import FEATURES, LARGE, LAYER_FLOP, LONG, ONE, SMALL, Workload

EAGER = {"nn.Conv1d": Convs, "single matmul": ShiftedAdds}
COMPILED = [f"torch.compile, {name}" for name in EAGER]


def make_layer() -> hf.GroupCNN:
    torch.manual_seed(0)
    return hf.GroupCNN(FEATURES, backend="cpu")


def forward(work: Workload) -> Benchmark:
    layer = make_layer()
    convs = layer.to_convs()
    runs = {OURS: partial(layer, work.x, work.lengths)}
    torch.compiler.reset()
    for (name, peer), compiled in zip(EAGER.items(), COMPILED, strict=True):
        runs[name] = partial(peer(convs), work.x)
        runs[compiled] = partial(torch.compile(peer(convs), dynamic=False), work.x)
    for form in onnx_peers.FORMS:
        runs[form] = partial(onnx_peers.layer(form, layer), work.x.numpy())
    return Benchmark(
        {
            name: Candidate(run, outputs=lambda out: [torch.as_tensor(out) * work.is_real])
            for name, run in runs.items()
        }
    )


def sorted_forward(work: Workload) -> Benchmark:
    layer, batches = make_layer(), work.sorted_batches()
    peers: dict[str, Callable[[Tensor], Any]] = {
        name: peer(layer.to_convs()) for name, peer in EAGER.items()
    }
    for form in onnx_peers.FORMS:
        session = onnx_peers.layer(form, layer)
        peers[form] = partial(lambda run, x: run(x.numpy()), session)
    runs = {OURS: partial(lambda run: [run(*batch) for batch in batches], layer)}
    for name, peer in peers.items():
        runs[name] = partial(lambda run: [run(x) for x, _ in batches], peer)
    return Benchmark(
        {
            name: Candidate(run, outputs=lambda outs: [out[:, :3] for out in outs])
            for name, run in runs.items()
        }
    )


def training(work: Workload) -> Benchmark:
    layer, x = make_layer(), work.x.clone().requires_grad_()
    with torch.no_grad():
        # Where two widths all but tie, rounding picks the winner; send no gradient there.
        sums = torch.stack([conv(x.mT).mT for conv in layer.to_convs()]).topk(2, dim=0).values
        grad_out = torch.randn(sums.shape[1:]) * work.is_real * (sums[0] - sums[1] > 1e-5)

    def step(module: nn.Module, *lengths: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(module(x, *lengths), [x, *module.parameters()], grad_out)

    runs = {OURS: partial(step, layer, work.lengths)}
    runs |= {name: partial(step, peer(layer.to_convs())) for name, peer in EAGER.items()}
    return Benchmark(
        {
            name: Candidate(run, grad=True, outputs=lambda grads: [grads[0] * work.is_real])
            for name, run in runs.items()
        }
    )


CASES = [
    *(
        Case(
            "Layer, forward",
            work.name,
            partial(forward, work),
            columns={"GFLOP/s": gflops(LAYER_FLOP * sum(work.word_counts))},
        )
        for work in (ONE, SMALL, LARGE, LONG)
    ),
    Case(
        "Layer, forward",
        f"{LARGE.name}, sorted into batches of 64",
        partial(sorted_forward, LARGE),
        columns={"GFLOP/s": gflops(LAYER_FLOP * sum(LARGE.word_counts))},
    ),
    *(
        Case("Layer, forward and backward", work.name, partial(training, work))
        for work in (SMALL, LONG)
    ),
]
