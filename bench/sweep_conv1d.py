"""The sweep's rows for torch's own convolutions and linear layers, at shapes drawn at random."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH, Candidate
from hmlgsn_fast.diagnostics.onnx_peers import onnx_runtime

from . import serving, sweep
from .case import Case

_CHANNELS = (1, 4, 16, 32, 64, 100, 128, 256, 512, 1024)
_FEATURES = (16, 64, 100, 256, 300, 512, 768, 1024, 3072)


class Shape(NamedTuple):
    layer: str  # the name of its class
    sizes: tuple[int, ...]
    options: dict[str, int]
    input: tuple[int, ...]

    def __str__(self) -> str:
        options = (f"{name}={value}" for name, value in self.options.items())
        arguments = ", ".join([*map(str, self.sizes), *options])
        return f"{self.layer}({arguments}) on {' x '.join(map(str, self.input))}"

    def built(self, device: str = "cpu") -> serving.Work:
        torch.manual_seed(0)
        layer = getattr(nn, self.layer)(*self.sizes, **self.options, device=device)
        return layer, torch.randn(self.input, device=device)

    def flop(self) -> int:
        layer, x = self.built("meta")
        weight: Any = layer.weight
        each = x if self.layer == "ConvTranspose1d" else layer(x)
        return 2 * weight.numel() * each.numel() // len(weight)


def _convolutions(choose: Any) -> Iterator[Shape]:
    while True:
        channels, filters = choose(_CHANNELS), choose(_CHANNELS[1:])
        width, steps = choose((1, 3, 3, 5, 7, 15)), choose((1, 10, 50, 200, 1000, 10_000))
        kind, stride = choose(["plain"] * 3 + ["dilated", "strided", "transposed", "depthwise"]), 1
        options = {"padding": width // 2}
        if kind == "dilated":
            options = {"padding": 8 * (width // 2), "dilation": 8}
        elif kind == "depthwise":
            channels, options["groups"] = filters, filters
        elif kind != "plain":
            stride = choose((2, 4, 8))
            width, options = 2 * stride, {"stride": stride, "padding": stride // 2}
        layer = "ConvTranspose1d" if kind == "transposed" else "Conv1d"
        given = (choose((1, 1, 4, 32)), channels, steps * (stride if kind == "strided" else 1))
        if given[0] * steps * stride * max(channels, filters) <= 1 << 23:
            yield Shape(layer, (channels, filters, width), options, given)


def _linear_layers(choose: Any) -> Iterator[Shape]:
    while True:
        sizes = choose(_FEATURES), choose((2, *_FEATURES))
        yield Shape("Linear", sizes, {}, (choose((1, 1, 4, 16, 64, 256, 2048)), sizes[0]))


def shapes(layer: str) -> list[Shape]:
    drawn = (_linear_layers if layer == "Linear" else _convolutions)(random.Random(layer).choice)
    found: dict[str, Shape] = {}
    while len(found) < sweep.SHAPES:
        if (shape := next(drawn)).flop() <= sweep.MAX_FLOP:
            found[str(shape)] = shape
    return list(found.values())


def _case(layer: str, shape: Shape) -> Case:
    """`enable` does not serve a linear layer, so there ours is the frozen one too."""
    frozen, is_enabled = partial(serving.frozen, "float32"), layer == "Conv1d"
    makers: dict[str, Callable[[Any], Candidate]] = {
        OURS: partial(serving.in_torch, context=hf.enable) if is_enabled else frozen,
        TORCH: serving.in_torch,
        sweep.FROZEN: frozen,
        ONNX_RUNTIME: partial(serving.in_runtime, onnx_runtime),
    }
    facts = {"layer": layer, "backward": False, "threads": 1, "flop": shape.flop()}
    row = f"{shape}, {sweep.setting(False, 1)}"
    return Case(
        sweep.TABLE, row, shape.built, makers, 3, 0.01, facts | {"only_frozen": not is_enabled}
    )


CASES = [_case(layer, shape) for layer in ("Conv1d", "Linear") for shape in shapes(layer)]
