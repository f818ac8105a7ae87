"""The kernels against the machine: its matrix rate, its second core, and ten times the work."""

import json
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark, Candidate
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import ModelParts, load_model
from hmlgsn_fast.text.default_source import TOKENIZER_FILE, checked_file

from .case import Case, gflops
from .encoder import make_network
from .layer import make_layer
from .workloads import (
    FEATURES,
    GROUPS,
    GRU_FLOP,
    HIDDEN,
    LARGE,
    LAYER_FLOP,
    TENFOLD,
    WIDTHS,
    Workload,
)

MM, MM_FLOP = "torch.mm, 1024³", 2 * 1024**3
ONE_THREAD, ONE_TENTH = "one thread", "1,024 sentences, ten times"
WORDS = sum(LARGE.word_counts)

Run = Callable[[], Any]


def layer_forward(work: Workload = LARGE) -> Run:
    return partial(make_layer(), work.x, work.lengths)


def layer_backward() -> Run:
    layer, x = make_layer(), LARGE.x.clone().requires_grad_()
    return _backward(layer(x, LARGE.lengths), [x, *layer.parameters()])


def _gru_only() -> tuple[hf.HMLGSN, torch.Tensor]:
    x = torch.cat([LARGE.x, LARGE.x[:, :, :GROUPS]], dim=2)
    return hf.HMLGSN(FEATURES + GROUPS, groups=0).eval(), x


def gru_forward() -> Run:
    net, x = _gru_only()
    return partial(net.encode, x, LARGE.lengths)


def gru_backward() -> Run:
    net, x = _gru_only()
    return _backward(net.encode(x, LARGE.lengths), list(net.parameters()))


def encoder_forward() -> Run:
    return partial(make_network()[0].encode, LARGE.x, LARGE.lengths)


def folded() -> Run:
    """The paper's network on 3,000 words of the default table, already folded, from text."""
    lexicon = load_model(None).lexicon
    vocabulary = json.loads(checked_file(TOKENIZER_FILE).read_bytes())["model"]["vocab"]
    spellings = (token[1:] for token in vocabulary if token[1:].isalpha())
    one_token = (word for word in spellings if lexicon.pieces(word) == [f"\u2581{word}"])
    words = iter(np.random.default_rng(0).choice(list(islice(one_token, 3000)), WORDS))
    texts = [" ".join(islice(words, count)) for count in LARGE.word_counts]
    return partial(Encoder(ModelParts(hf.HMLGSN(lexicon.dim), lexicon)).encode, texts)


def _backward(out: torch.Tensor, leaves: list[torch.Tensor]) -> Run:
    return partial(torch.autograd.grad, out, leaves, torch.randn_like(out), retain_graph=True)


def against_mm(make: Callable[[], Run]) -> Benchmark:
    a, b, out = torch.randn(3, 1024, 1024)
    runs: dict[str, Run] = {OURS: make(), MM: partial(torch.mm, a, b, out=out)}
    return Benchmark({name: Candidate(run, outputs=None) for name, run in runs.items()})


def two_threads(make: Callable[[], Run]) -> Benchmark:
    run = make()
    return Benchmark(
        {
            OURS: Candidate(run, threads=2, outputs=None),
            ONE_THREAD: Candidate(run, outputs=None),
        }
    )


def tenfold() -> Benchmark:
    small = layer_forward()
    runs = {OURS: layer_forward(TENFOLD), ONE_TENTH: lambda: [small().shape for _ in range(10)]}
    return Benchmark({name: Candidate(run, outputs=None) for name, run in runs.items()})


def _share_of_mm(row: str, make: Callable[[], Run], flop_per_word: float) -> Case:
    flop = flop_per_word * WORDS
    columns = {
        "kFLOP a word": lambda *_: f"{flop_per_word / 1e3:.0f}",
        "GFLOP/s": gflops(flop),
        "share of torch.mm's rate": lambda mm, ours: f"{flop / ours / (MM_FLOP / mm):.0%}",
    }
    return Case(RATE_TABLE, row, partial(against_mm, make), columns=columns)


RATE_TABLE = "Arithmetic rate, 1,024 sentences"
_RECURRENCE_FLOP = 2 * 2 * 3 * HIDDEN * HIDDEN
CASES = [
    _share_of_mm("layer, forward", layer_forward, LAYER_FLOP),
    _share_of_mm("layer, backward", layer_backward, 2 * LAYER_FLOP / len(WIDTHS)),
    _share_of_mm("Bi-GRU, forward", gru_forward, GRU_FLOP),
    _share_of_mm("Bi-GRU, backward to its weights", gru_backward, GRU_FLOP + _RECURRENCE_FLOP),
    _share_of_mm("folded encoder", folded, GRU_FLOP - 2 * 2 * 3 * HIDDEN * FEATURES),
    *(
        Case("Scaling", f"two threads, {row}", partial(two_threads, make))
        for row, make in [
            ("layer", layer_forward),
            ("encoder", encoder_forward),
            ("folded encoder", folded),
        ]
    ),
    Case("Scaling", f"layer, {TENFOLD.name}", tenfold),
]
