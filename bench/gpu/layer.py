"""The G-CNN against the best ways we know to write it in PyTorch."""

import copy
from collections.abc import Callable, Sequence
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn import functional

import hmlgsn_fast as hf
from hmlgsn_fast import reference
from hmlgsn_fast.diagnostics.peers import Convs

from ..workloads import FEATURES, GROUPS, WIDTHS
from .case import TF32_TOLERANCE, TOLERANCE, Case, Work

WORDS = 32

Layer = Callable[[Tensor, Sequence[Tensor], Sequence[Tensor], Tensor | None], Tensor]


def conv_per_width(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], lengths: Tensor | None
) -> Tensor:
    """The usual code, though with one transposition and one tanh."""
    words = reference.without_padding(x, lengths).transpose(1, 2).contiguous()
    sums = [
        functional.conv1d(words, weight, bias, padding=weight.shape[2] // 2)
        for weight, bias in zip(weights, biases, strict=True)
    ]
    return reference.without_padding(reduce(torch.maximum, sums).tanh().transpose(1, 2), lengths)


def one_conv(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], lengths: Tensor | None
) -> Tensor:
    """Filters padded to one width, channels last: one cuDNN call, and no transposition."""
    reach = max(WIDTHS) // 2
    padded = [functional.pad(w, (reach - w.shape[2] // 2,) * 2) for w in weights]
    filters = torch.cat(padded)[:, :, None].contiguous(memory_format=torch.channels_last)
    words = reference.without_padding(x, lengths)[:, None].permute(0, 3, 1, 2)
    sums = functional.conv2d(words, filters, torch.cat(list(biases)), padding=(0, reach))
    by_width = sums[:, :, 0].transpose(1, 2).unflatten(2, (len(weights), -1))
    return reference.without_padding(by_width.max(2).values.tanh(), lengths)


def single_matmul(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], lengths: Tensor | None
) -> Tensor:
    """One matmul for all taps, then shifted adds, which a compiler can fuse with the max."""
    reach, positions = max(WIDTHS) // 2, x.shape[1]
    matrix = torch.cat([weight.permute(1, 2, 0).flatten(1) for weight in weights], dim=1)
    products = reference.without_padding(x, lengths) @ matrix
    taps = iter(functional.pad(products, (0, 0, reach, reach)).split(GROUPS, dim=2))
    sums = []
    for weight, bias in zip(weights, biases, strict=True):
        starts = range(reach - weight.shape[2] // 2, reach + weight.shape[2] // 2 + 1)
        sums.append(sum((next(taps)[:, start : start + positions] for start in starts), bias))
    return reference.without_padding(reduce(torch.maximum, sums).tanh(), lengths)


def layer_case(
    sentences: int,
    device: torch.device,
    backends: Sequence[str],
    compiler: Callable[[Layer], Layer],
    *,
    ragged: bool,
    backward: bool,
    tf32: bool = False,
) -> Case:
    dtype = torch.float32 if tf32 else torch.bfloat16
    torch.manual_seed(0)
    module = hf.GroupCNN(FEATURES, GROUPS, WIDTHS).to(device, dtype)
    x = torch.randn(sentences, WORDS, FEATURES, device=device, dtype=dtype)
    lengths = torch.randint(4, WORDS + 1, (sentences,), device=device) if ragged else None
    leaves = [t.detach().requires_grad_(backward) for t in (x, *module.weights, *module.biases)]
    exact = [leaf.detach().float().requires_grad_(backward) for leaf in leaves]
    with torch.no_grad():  # Random, but zero where rounding to bfloat16 could pick another width.
        twin = Convs(copy.deepcopy(module).float().convs)
        gaps = twin.gaps(reference.without_padding(exact[0], lengths)).contiguous()
        grad_out = torch.where(gaps > 0.03, torch.randn_like(gaps), 0).bfloat16().to(dtype)

    def work(layer: Layer, inputs: list[Tensor] = leaves) -> Work:
        arguments = (inputs[0], inputs[1 : 1 + len(WIDTHS)], inputs[1 + len(WIDTHS) :], lengths)
        grad = grad_out.to(inputs[0].dtype)

        def run() -> list[Tensor]:
            out = layer(*arguments)
            return [out, *torch.autograd.grad(out, inputs, grad)] if backward else [out]

        return run

    plain = {"a conv1d per width": conv_per_width, "one padded conv2d": one_conv}
    # Each compilation costs seconds of a short run, so TF32 gets only the likeliest winner.
    compiled = {"a single matmul": single_matmul} | ({} if tf32 else plain)
    size = f"{sentences:,} ragged sentences" if ragged else f"{sentences * WORDS:,} words"
    return Case(
        f"layer{' in TF32' * tf32}, {size}, {'forward and backward' if backward else 'forward'}",
        expected=work(reference.multi_width_conv_max, exact),
        ours={name: work(partial(hf.multi_width_conv_max, backend=name)) for name in backends},
        peers={f"eager, {name}": work(layer) for name, layer in plain.items()}
        | {f"compiled, {name}": work(compiler(layer)) for name, layer in compiled.items()},
        speedup_wanted=None if tf32 else 3,
        tolerance=TF32_TOLERANCE if tf32 else TOLERANCE,
        least_bytes=None if ragged or backward else x.nbytes + grad_out.nbytes,
    )
