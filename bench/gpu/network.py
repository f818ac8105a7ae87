"""The Bi-GRU's two forms, and a whole training step, against plain PyTorch."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

import hmlgsn_fast as hf
from hmlgsn_fast import reference
from hmlgsn_fast.ops.backends import cudnn

from ..workloads import FEATURES, GROUPS, HIDDEN
from .case import Case, Work
from .layer import WORDS, conv_per_width


def gru_case(sentences: int, device: torch.device, *, backward: bool) -> Case:
    """Each form gets the lengths, and the weights, where it likes them."""
    torch.manual_seed(0)
    module = hf.BiGRU(FEATURES + GROUPS, HIDDEN).bfloat16()
    x = torch.randn(sentences, WORDS, FEATURES + GROUPS, device=device, dtype=torch.bfloat16)
    lengths = torch.randint(4, WORDS + 1, (sentences,))

    def work(form: str, dtype: torch.dtype = torch.bfloat16) -> Work:
        gru = copy.deepcopy(module).to(device, dtype).requires_grad_(backward)
        cudnn.flatten(gru, form)
        inputs = [x.detach().to(dtype).requires_grad_(backward), *gru.weights]
        ends = lengths if form == "packed" else lengths.to(device)

        def run() -> list[Tensor]:
            with torch.set_grad_enabled(backward):
                states, final = cudnn.recur(
                    inputs[:1], ends, inputs[1:], gru.cell, backend="auto", form=form
                )
                return [
                    states,
                    final,
                    *(torch.autograd.grad(final.sum(), inputs) if backward else ()),
                ]

        return run

    return Case(
        f"Bi-GRU, {sentences:,} sentences, {'forward and backward' if backward else 'forward'}",
        expected=work("packed", torch.float32),
        ours={"unpacked": work("unpacked")},
        peers={"packed": work("packed")},
    )


def step_case(
    pairs: int, device: torch.device, backends: Sequence[str], *, graphs: bool = False
) -> Case:
    """Forward, backward and Adam, with a learning rate of zero so that the results can be compared.

    Gradients are not compared here: rounding flips the sign of small terms of the L1 distance.
    The other cases compare those of each layer. For `graphs` there is no peer, since packing
    cannot be captured.
    """
    torch.manual_seed(0)
    model = hf.HMLGSN(FEATURES, dropout=0.0).bfloat16()
    x = torch.randn(2 * pairs, WORDS, FEATURES, device=device, dtype=torch.bfloat16)
    on_host = torch.randint(4, WORDS + 1, (2 * pairs,))
    lengths, labels = on_host.to(device), torch.rand(pairs, device=device)

    def work(
        score: Callable[[hf.HMLGSN, Tensor], Tensor],
        backend: str,
        dtype: torch.dtype = torch.bfloat16,
    ) -> Work:
        net, words = copy.deepcopy(model).to(device, dtype), x.to(dtype)
        net.backend = backend
        if backend == "reference" and net.rnn is not None:
            cudnn.flatten(net.rnn, "packed")
        capturable = graphs and device.type == "cuda"
        optimiser = torch.optim.Adam(net.parameters(), lr=0.0, fused=True, capturable=capturable)

        def run() -> list[Tensor]:
            optimiser.zero_grad()
            scores = score(net, words)
            functional.mse_loss(scores.float(), labels).backward()
            optimiser.step()
            return [scores.detach()]

        return run

    def fused(net: hf.HMLGSN, words: Tensor) -> Tensor:
        return net(words[:pairs], lengths[:pairs], words[pairs:], lengths[pairs:])

    plain = partial(_plain_scores, lengths=lengths, on_host=on_host)
    return Case(
        f"training step, {pairs:,} pairs",
        expected=work(plain, "reference", torch.float32),
        ours={name: work(fused, name) for name in backends},
        peers={} if graphs else {"plain PyTorch": work(plain, "reference")},
        speedup_wanted=2,
    )


def _plain_scores(net: Any, words: Tensor, lengths: Tensor, on_host: Tensor) -> Tensor:
    """Both sides as one batch, through what `nn.GRU` calls, with no unpacking of unused states."""
    cnn, rnn = net.cnn, net.rnn
    local = conv_per_width(words, cnn.weights, cnn.biases, lengths)
    packed = pack_padded_sequence(torch.cat([words, local], 2), on_host, True, enforce_sorted=False)
    start = words.new_zeros(2, len(words), HIDDEN)
    _, final = torch.gru(
        packed.data, packed.batch_sizes, start, rnn.weights, True, 1, 0.0, True, True
    )
    left, right = reference.last_states(final[:, packed.unsorted_indices]).chunk(2)
    return reference.similarity(reference.distance(left, right))
