"""The kernels against the machine: its fastest product, its second core, and ten times the work."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, Candidate
from hmlgsn_fast.diagnostics.onnx_peers import onnx_runtime, written
from hmlgsn_fast.diagnostics.tasks import Task, Trial
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.onnx_graph import Graph
from hmlgsn_fast.model.parts import ModelParts, load_model

from .case import Case
from .sweep_conv1d import Shape
from .workloads import (
    BATCHES,
    FEATURES,
    GROUPS,
    GRU_FLOP,
    HIDDEN,
    LARGE,
    LAYER_FLOP,
    WIDTHS,
    made_up_texts,
    paper,
)

LIMIT, RATES, SCALING = "The machine's limit", f"Arithmetic rate, {LARGE}", "Scaling"
FROZEN_RATES = "Arithmetic rate, frozen float32"
MM, TILE = "`torch.mm`", "our tile"
PRODUCT_FLOP, SIDES = 2 * 1024**3, (1024, 256)  # a square matrix, by as many rows as that takes
WORDS = sum(BATCHES[LARGE])

Run = Callable[[], Any]


def _numpy(x: torch.Tensor, weight: torch.Tensor) -> Run:
    return partial(np.matmul, x.numpy(), weight.numpy(), out=np.empty_like(x.numpy()))


def _onnx(x: torch.Tensor, weight: torch.Tensor) -> Run:
    graph = Graph()
    return onnx_runtime(written(graph, {"x": x}, {graph.op("MatMul", "x", weight): 2}, None)).run


def _tile(x: torch.Tensor, weight: torch.Tensor) -> Run:
    return partial(hf.freeze(nn.Linear(len(weight), len(weight), bias=False)), x)


def _onednn(x: torch.Tensor, weight: torch.Tensor) -> Run:
    """What `torch.compile` makes of a frozen linear layer. Unlike MKL, it suits any vendor."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(x))
    return partial(torch.ops.mkldnn._linear_pointwise, x, packed, None, "none", [], "")


PRODUCTS: dict[str, Callable[..., Run]] = {
    MM: lambda x, weight: partial(torch.mm, x, weight, out=torch.empty_like(x)),
    "oneDNN": _onednn,
    "NumPy": _numpy,
    ONNX_RUNTIME: _onnx,
    TILE: _tile,
}


def _product(name: str, side: int, _: object) -> Candidate:
    x = torch.randn(PRODUCT_FLOP // (2 * side * side), side)
    return Candidate(PRODUCTS[name](x, torch.randn(side, side)), outputs=None)


_PRODUCTS = {f"{name}, {n}": partial(_product, name, n) for name in PRODUCTS for n in SIDES}


def forward(task: Task) -> Run:
    trial = Trial(task)
    return trial.model(trial.layer).run


def backward(task: Task, to_input: bool) -> Run:
    trial = Trial(task)
    trial.x.requires_grad_(to_input)
    model = trial.model(trial.layer)
    out, leaves = model.run(), model.leaves[not to_input :]
    return partial(torch.autograd.grad, out, leaves, torch.randn_like(out), retain_graph=True)


def frozen(shape: Shape) -> Run:
    layer, x = shape.built()
    return partial(hf.freeze(layer), x)


def folded() -> Run:
    """The paper's network on the default table, already folded, from text."""
    lexicon, texts = load_model(None).lexicon, made_up_texts(BATCHES[LARGE])
    return partial(Encoder(ModelParts(hf.HMLGSN(lexicon.dim), lexicon)).encode, texts)


_timed = partial(Candidate, outputs=None)
_LAYER = paper("GroupCNN", LARGE)
_GRU = Task("HMLGSN", BATCHES[LARGE], FEATURES + GROUPS, {"groups": 0})
_FLOP_PER_WORD: dict[str, tuple[Callable[[], Run], float]] = {
    "layer, forward": (partial(forward, _LAYER), LAYER_FLOP),
    "layer, backward": (partial(backward, _LAYER, True), 2 * LAYER_FLOP / len(WIDTHS)),
    "Bi-GRU, forward": (partial(forward, _GRU), GRU_FLOP),
    "Bi-GRU, backward to its weights": (partial(backward, _GRU, False), GRU_FLOP + 12 * HIDDEN**2),
    "folded encoder": (folded, GRU_FLOP - 12 * HIDDEN * FEATURES),
}
_LARGE_LAYERS = [
    Shape("Conv1d", (512, 512, 3), {"padding": 1}, (1, 512, 1024)),
    Shape("Conv1d", (128, 128, 7), {"padding": 9, "dilation": 3}, (4, 128, 2048)),
    Shape("ConvTranspose1d", (256, 128, 16), {"stride": 8, "padding": 4}, (1, 256, 1024)),
    Shape("Linear", (768, 3072), {}, (512, 768)),
]
_THREADED: dict[str, Callable[[], Run]] = {
    "layer": partial(forward, _LAYER),
    "encoder": partial(forward, paper("HMLGSN", LARGE)),
    "folded encoder": folded,
}
_THREADS: dict[str, Any] = {OURS: partial(_timed, threads=2), "one thread": _timed}
_TENFOLD = {
    OURS: lambda _: _timed(forward(Task("GroupCNN", BATCHES[LARGE] * 10, FEATURES))),
    f"{LARGE}, ten times": lambda run: _timed(lambda: [run().shape for _ in range(10)]),
}
CASES = [
    Case(LIMIT, "a float32 product", lambda: None, _PRODUCTS),
    *(
        Case(RATES, row, make, {OURS: _timed, **_PRODUCTS}, 5, 0.02, {"flop": flop * WORDS})
        for row, (make, flop) in _FLOP_PER_WORD.items()
    ),
    *(
        Case(
            FROZEN_RATES,
            f"`{shape}`",
            partial(frozen, shape),
            {OURS: _timed, **_PRODUCTS},
            5,
            0.02,
            {"flop": shape.flop()},
        )
        for shape in _LARGE_LAYERS
    ),
    *(Case(SCALING, f"two threads, {row}", make, _THREADS) for row, make in _THREADED.items()),
    Case(SCALING, "layer, 10,240 sentences", partial(forward, _LAYER), _TENFOLD, 5),
]
