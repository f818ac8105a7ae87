"""The G-CNN against the best ways we know to write it in PyTorch."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hmlgsn_fast.diagnostics.peers import Convs, ShiftedAdds
from hmlgsn_fast.diagnostics.tasks import Task, Trial, spread_lengths

from ..workloads import FEATURES, WIDTHS
from .case import Case

WORDS = 32


class OneConv(Convs):
    """Filters padded to one width, channels last: one cuDNN call, and no transposition."""

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        reach, convs = max(WIDTHS) // 2, list[Any](self.convs)
        padded = [functional.pad(c.weight, (reach - c.kernel_size[0] // 2,) * 2) for c in convs]
        filters = torch.cat(padded)[:, :, None].contiguous(memory_format=torch.channels_last)
        biases, words = torch.cat([conv.bias for conv in convs]), x[:, None].permute(0, 3, 1, 2)
        sums = functional.conv2d(words, filters, biases, padding=(0, reach))
        return sums[:, :, 0].transpose(1, 2).unflatten(2, (len(convs), -1)).max(2).values.tanh()


def on_backend(layer: Any, backend: str) -> Any:
    layer = copy.deepcopy(layer)
    layer.backend = backend
    return layer


def layer_case(
    sentences: int,
    device: torch.device,
    backends: Sequence[str],
    compiler: Callable[[Any], Any],
    *,
    ragged: bool,
    backward: bool,
    tf32: bool = False,
) -> Case:
    task = Task("GroupCNN", spread_lengths(sentences, 4 if ragged else WORDS, WORDS), FEATURES)
    trial = Trial(task, torch.float32 if tf32 else torch.bfloat16, device)
    if trial.lengths is not None:
        trial.arguments = (trial.x, trial.lengths.to(device))
    exact = copy.deepcopy(trial.twin).float()
    exact.register_forward_pre_hook(lambda _, arguments: arguments[0].float())

    plain = {"a conv1d per width": trial.twin, "one padded conv2d": OneConv(trial.twin.convs)}
    # Each compilation costs seconds of a short run, so TF32 gets only the likeliest winner.
    compiled = {"a single matmul": ShiftedAdds(trial.twin.convs)} | ({} if tf32 else plain)
    peers = {f"eager, {name}": module for name, module in plain.items()}
    peers |= {f"compiled, {name}": compiler(module) for name, module in compiled.items()}
    size = f"{sentences:,} ragged sentences" if ragged else f"{sentences * WORDS:,} words"
    return Case(
        f"layer{' in TF32' * tf32}, {size}, {'forward and backward' if backward else 'forward'}",
        expected=trial.candidate(exact, backward),
        ours={name: trial.candidate(on_backend(trial.layer, name), backward) for name in backends},
        peers={name: trial.candidate(module, backward) for name, module in peers.items()},
        speedup_wanted=None if tf32 else 3,
        tolerance=trial.tolerance,
        least_bytes=None if ragged or backward else trial.x.nbytes + trial.grad_outs[0].nbytes,
    )
