"""The Bi-GRU's two forms, and a whole training step, against plain PyTorch."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from hmlgsn_fast import reference
from hmlgsn_fast.diagnostics.benchmark import Candidate
from hmlgsn_fast.diagnostics.tasks import Model, Task, Trial, spread_lengths
from hmlgsn_fast.ops.backends import cudnn

from ..workloads import FEATURES, GROUPS
from .case import Case
from .layer import WORDS, on_backend


def gru_case(sentences: int, device: torch.device, *, backward: bool) -> Case:
    """Each form gets the lengths, and the weights, where it likes them."""
    task = Task("BiGRU", spread_lengths(sentences, 4, WORDS), FEATURES + GROUPS)
    trial = Trial(task, torch.bfloat16, device)

    def candidate(form: str, dtype: torch.dtype = torch.bfloat16) -> Candidate:
        gru, x = copy.deepcopy(trial.layer).to(dtype), trial.x.detach().to(dtype).requires_grad_()
        cudnn.flatten(gru.weights, form)
        ends = torch.tensor(task.lengths, device="cpu" if form == "packed" else device)
        run = partial(cudnn.recur, [x], ends, gru.weights, gru.cell, backend="auto", form=form)
        both_ways = partial(Model(run, [x, *gru.weights]).backward, trial.grad_outs)
        return Candidate(both_ways if backward else run, grad=backward)

    return Case(
        f"Bi-GRU, {sentences:,} sentences, {'forward and backward' if backward else 'forward'}",
        expected=candidate("packed", torch.float32),
        ours={"unpacked": candidate("unpacked")},
        peers={"packed": candidate("packed")},
    )


def step_case(
    pairs: int, device: torch.device, backends: Sequence[str], *, graphs: bool = False
) -> Case:
    """Forward, backward and Adam, with a learning rate of zero so that the results can be compared.

    Gradients are not compared here: rounding flips the sign of small terms of the L1 distance.
    The other cases compare those of each layer. For `graphs` there is no peer, since packing
    cannot be captured.
    """
    task = Task("HMLGSN", spread_lengths(2 * pairs, 4, WORDS), FEATURES)
    trial, labels = Trial(task, torch.bfloat16, device), torch.rand(pairs, device=device)
    x, lengths = trial.x.detach(), torch.tensor(task.lengths, device=device)

    def step(net: nn.Module, score: Callable[[], Tensor]) -> Candidate:
        capturable = graphs and device.type == "cuda"
        optimiser = torch.optim.Adam(net.parameters(), lr=0.0, fused=True, capturable=capturable)

        def run() -> list[Tensor]:
            optimiser.zero_grad()
            functional.mse_loss((scores := score()).float(), labels).backward()
            optimiser.step()
            return [scores.detach()]

        return Candidate(run, grad=True)

    def fused(backend: str) -> Candidate:
        net = on_backend(trial.layer, backend)
        return step(net, partial(net, x[:pairs], lengths[:pairs], x[pairs:], lengths[pairs:]))

    def plain(dtype: torch.dtype) -> Candidate:
        """Both sides as one batch, with the lengths on the host for packing."""
        net = copy.deepcopy(trial.twin).to(dtype)
        cudnn.flatten([*net.rnn.parameters()], "packed")  # torch does not, in bfloat16
        encode = partial(net, x.to(dtype), trial.lengths)
        return step(net, lambda: reference.similarity(reference.distance(*encode().chunk(2))))

    return Case(
        f"training step, {pairs:,} pairs",
        expected=plain(torch.float32),
        ours={name: fused(name) for name in backends},
        peers={} if graphs else {"plain PyTorch": plain(torch.bfloat16)},
        speedup_wanted=2,
    )
