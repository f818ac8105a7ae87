"""`GroupCNN` against its peers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark, Candidate
from hmlgsn_fast.diagnostics.peers import Convs

from . import onnx_peers
from .case import Case, compiled, gflops
from .torch_peers import ShiftedAdds
from .workloads import FEATURES, GROUPS, LARGE, LAYER_FLOP, LONG, ONE, SMALL, WIDTHS, Workload

FORWARD, BACKWARD = "Layer, forward", "Layer, forward and backward"
EAGER = {"nn.Conv1d": Convs, "single matmul": ShiftedAdds}
COMPILED = [f"torch.compile, {name}" for name in EAGER]


def make_layer(
    features: int = FEATURES, groups: int = GROUPS, widths: Sequence[int] = WIDTHS
) -> hf.GroupCNN:
    torch.manual_seed(0)
    return hf.GroupCNN(features, groups, widths, backend="cpu")


def torch_peers(layer: hf.GroupCNN) -> dict[str, nn.Module]:
    eager = {name: peer(layer.to_convs()) for name, peer in EAGER.items()}
    return eager | dict(zip(COMPILED, compiled(*eager.values()), strict=True))


def forward(work: Workload) -> Benchmark:
    layer = make_layer()
    runs: dict[str, Callable[[], Any]] = {OURS: partial(layer, work.x, work.lengths)}
    runs |= {name: partial(peer, work.x) for name, peer in torch_peers(layer).items()}
    runs |= {name: partial(peer, work.x.numpy()) for name, peer in onnx_peers.layers(layer).items()}
    candidates = {
        name: Candidate(run, outputs=lambda out: [torch.as_tensor(out) * work.is_real])
        for name, run in runs.items()
    }
    return Benchmark(candidates, beside=onnx_peers.BESIDE)


def sorted_forward(work: Workload) -> Benchmark:
    layer, batches = make_layer(), work.sorted_batches()
    peers: dict[str, Callable[[Tensor], Any]] = {
        name: peer(layer.to_convs()) for name, peer in EAGER.items()
    }
    for name, session in onnx_peers.layers(layer).items():
        peers[name] = partial(lambda run, x: run(x.numpy()), session)
    runs = {OURS: partial(lambda run: [run(*batch) for batch in batches], layer)}
    for name, peer in peers.items():
        runs[name] = partial(lambda run: [run(x) for x, _ in batches], peer)
    candidates = {
        name: Candidate(run, outputs=lambda outs: [out[:, :3] for out in outs])
        for name, run in runs.items()
    }
    return Benchmark(candidates, beside=onnx_peers.BESIDE)


def training(work: Workload, **options: Any) -> Benchmark:
    layer, x = make_layer(work.features, **options), work.x.clone().requires_grad_()
    with torch.no_grad():
        # Where two widths all but tie, rounding picks the winner; send no gradient there.
        gaps = Convs(layer.to_convs()).gaps(x)
        grad_out = torch.randn(gaps.shape) * work.is_real * (gaps > 1e-5)

    def step(module: nn.Module, *lengths: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(module(x, *lengths), [x, *module.parameters()], grad_out)

    runs = {OURS: partial(step, layer, work.lengths)}
    runs |= {name: partial(step, peer) for name, peer in torch_peers(layer).items()}
    candidates = {
        name: Candidate(run, grad=True, outputs=lambda grads: [grads[0] * work.is_real])
        for name, run in runs.items()
    }
    return Benchmark(candidates, beside=COMPILED)


def _forward_case(name: str, build: Callable[[Workload], Benchmark], work: Workload) -> Case:
    columns = {"GFLOP/s": gflops(LAYER_FLOP * sum(work.word_counts))}
    return Case(FORWARD, name, partial(build, work), columns=columns)


_OF_2018 = {"groups": 300, "widths": (5,)}
_TRAINED: list[tuple[Workload, dict[str, Any]]] = [
    (SMALL, {}),
    (LONG, {}),
    (Workload("the 2018 layer, 64 x 20 words", [20] * 64), _OF_2018),
    (Workload("the 2018 layer, one sentence of 20 words", [20]), _OF_2018),
    (Workload("8 x 1,000 steps of 4 features", [1000] * 8, features=4), {}),
]
CASES = [
    *(_forward_case(work.name, forward, work) for work in (ONE, SMALL, LARGE, LONG)),
    _forward_case(f"{LARGE.name}, sorted into batches of 64", sorted_forward, LARGE),
    *(Case(BACKWARD, work.name, partial(training, work, **options)) for work, options in _TRAINED),
]
