"""A GRU or an LSTM on a GPU: torch's operator, which is cuDNN there, with every backend's promises.

There are two forms. "packed" is `nn.GRU` on a packed sequence, which needs the lengths on the host.
"unpacked" is a one-way layer on padded input for each direction, the second over each sentence
reversed within its length. It steps through padding, but it never reads lengths back, so a CUDA
graph captures it, and only for unpacked input does torch pick cuDNN's persistent kernel. Both also
run on CPU tensors.

`weights` are torch's four tensors for each direction, and their shapes tell the cell.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from hmlgsn_fast import reference
from hmlgsn_fast.ops import dispatch, modes
from hmlgsn_fast.ops.backends import cuda, self_check, time_major
from hmlgsn_fast.ops.library import define

# cuDNN refuses more steps than this, and counts a tensor's elements in 32 bits.
MAX_STEPS = 65_535
_MAX_ELEMENTS = 2**31 - 1

_auto_choices: dict[torch.device, str | None] = {}


def recur(
    parts: Sequence[Tensor],
    lengths: Tensor | None,
    weights: Sequence[Tensor],
    keep: str = "states",
    backend: str = "reference",
    form: str = "unpacked",
) -> tuple[Tensor, Tensor]:
    """One layer over one or two padded `parts`, side by side. Returns what ops/rnn.py describes.

    `backend` says what copies the words and the states: the CUDA kernels, or else plain torch.
    """
    x, inputs = parts[0], (*parts, *weights)
    if modes.is_transformed() or modes.needs_torch_forward() or x.numel() == 0:
        return _stepwise(parts, lengths, weights, keep)
    if not modes.is_eager(*inputs):
        states, final = _forward_op(_joined(parts), lengths, list(weights), form)
        return _kept(states, lengths, keep), final
    if backend == "cuda":
        dispatch.kernels(backend, x.device)  # raises if it cannot run, with the cause
    chosen = _choose(x.device) if backend == "auto" else backend
    if chosen is None:
        return _stepwise(parts, lengths, weights, keep)
    outputs = _run(parts, lengths, weights, keep, form, chosen == "cuda")
    if modes.needs_gradient(inputs):
        return _TwiceDifferentiable.apply(*outputs, lengths, keep, len(parts), *inputs)
    return outputs


def flatten(module: nn.Module, form: str = "unpacked") -> None:
    """Moves `module`'s recurrent parameters to where cuDNN reads them, to save a copy a call."""
    parameters: Any = module.weights
    with torch.no_grad():
        for parameter, flat in zip(parameters, _flat(parameters, form), strict=True):
            if flat is not parameter:
                parameter.data = flat


def mismatch(device: torch.device, fused: bool) -> str | None:
    """What the unpacked form gets wrong on `device` in its self-check, or None."""
    return self_check.recurrent_mismatch(
        partial(_run, keep="states", form="unpacked", fused=fused), device
    )


def _choose(device: torch.device) -> str | None:
    """The first backend whose copies pass the self-check with cuDNN; None if none does."""
    if device in _auto_choices:
        return _auto_choices[device]
    names = ["reference"] if cuda.unavailable(device) else ["cuda", "reference"]
    if not dispatch.can_self_check():
        return names[0]  # not remembered, so a later call checks it
    for name in names:
        if (reason := mismatch(device, name == "cuda")) is None:
            return _auto_choices.setdefault(device, name)
        part = "backend 'cuda' is not used around cuDNN" if name == "cuda" else "cuDNN is not used"
        warnings.warn(f"{part} on {device}, so recurrent layers are slower: {reason}", stacklevel=2)
    return _auto_choices.setdefault(device, None)


def _run(
    parts: Sequence[Tensor],
    lengths: Tensor | None,
    weights: Sequence[Tensor],
    keep: str,
    form: str,
    fused: bool = False,
) -> tuple[Tensor, Tensor]:
    x, directions, hidden = parts[0], len(weights) // 4, weights[1].shape[1]
    sentences, positions, _ = x.shape
    widest = max(weights[0].shape[1], 2 * len(weights[0]))
    at_once = max(1, _MAX_ELEMENTS // (min(positions, MAX_STEPS) * widest))
    if sentences > at_once:
        pieces = []
        for rows in (slice(i, i + at_once) for i in range(0, sentences, at_once)):
            ends = None if lengths is None else lengths[rows]
            pieces.append(_run([part[rows] for part in parts], ends, weights, keep, form, fused))
        kept, final = zip(*pieces, strict=True)
        return torch.cat(kept), torch.cat(final, dim=1)
    # Autocast would take cuDNN to float16 whatever type it was asked for.
    with torch.autocast(x.device.type, enabled=False):
        if form == "packed" and positions <= MAX_STEPS:
            flat = _flat(weights, form)
            states, last = reference.packed_rnn(_joined(parts), lengths, flat, _cell(weights))
            return _kept(states, lengths, keep), last
        weights = _flat(weights, "unpacked")
        if lengths is not None:
            lengths = lengths.to(x.device, non_blocking=x.is_cuda)
        start, *words = time_major.arrange(parts, lengths, directions, hidden, fused)
        each = [_one_way(words[d], start, weights[4 * d : 4 * d + 4]) for d in range(directions)]
        return time_major.pool(each, lengths, keep, fused)


def _one_way(words: Tensor, start: Tensor, weights: Sequence[Tensor]) -> Tensor:
    cell = _cell(weights)
    state: Any = [start, start] if cell == "lstm" else start
    # cuDNN keeps what backward needs only when "training", so that follows autograd, not eval().
    options = (True, 1, 0.0, modes.needs_gradient((words, *weights)), False, False)
    pieces = []
    for steps in words.split(MAX_STEPS) if len(words) > MAX_STEPS else [words]:
        states, *last = getattr(torch, cell)(steps, state, list(weights), *options)
        state = last if cell == "lstm" else last[0]
        pieces.append(states)
    return torch.cat(pieces) if len(pieces) > 1 else pieces[0]


def _cell(weights: Sequence[Tensor]) -> str:
    return "lstm" if weights[1].shape[0] == 4 * weights[1].shape[1] else "gru"


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts), dim=2) if len(parts) > 1 else parts[0]


def _kept(states: Tensor, lengths: Tensor | None, keep: str) -> Tensor:
    if keep == "mean":
        return reference.mean_of_words(states, lengths)
    return states if keep == "states" else states.new_empty(0)


def _stepwise(
    parts: Sequence[Tensor], lengths: Tensor | None, weights: Sequence[Tensor], keep: str
) -> tuple[Tensor, Tensor]:
    states, final = reference.stepwise_rnn(_joined(parts), lengths, weights, _cell(weights))
    return _kept(states, lengths, keep), final


def _flat(weights: Sequence[Tensor], form: str) -> list[Tensor]:
    """The weights, in cuDNN's buffers: one for each call, with its matrices before its biases."""
    flat = list(weights)
    orders: list[Sequence[int]] = [range(i, i + 4) for i in range(0, len(weights), 4)]
    for order in [(0, 1, 4, 5, 2, 3, 6, 7)] if form == "packed" and len(orders) == 2 else orders:
        parts = [weights[i] for i in order]
        if not _fill_one_buffer(parts):
            pieces = torch.cat([part.reshape(-1) for part in parts]).split(
                [p.numel() for p in parts]
            )
            for i, piece in zip(order, pieces, strict=True):
                flat[i] = piece.view_as(weights[i])
    return flat


def _fill_one_buffer(parts: Sequence[Tensor]) -> bool:
    storage = parts[0].untyped_storage()
    *starts, end = accumulate((part.nbytes for part in parts), initial=storage.data_ptr())
    return end <= storage.data_ptr() + storage.nbytes() and all(
        part.data_ptr() == start and part.is_contiguous()
        for part, start in zip(parts, starts, strict=True)
    )


def _stepwise_gradients(
    grads: Sequence[Tensor | None],
    lengths: Tensor | None,
    inputs: Sequence[Tensor],
    keep: str = "states",
    parts: int = 1,
) -> tuple[Tensor, ...]:
    def forward(*tensors: Tensor) -> tuple[Tensor, Tensor]:
        return _stepwise(tensors[:parts], lengths, tensors[parts:], keep)

    with torch.autocast(inputs[0].device.type, enabled=False):
        outputs, pull_back, *_ = torch.func.vjp(forward, *inputs)
        given = zip(grads, outputs, strict=True)
        return pull_back(tuple(torch.zeros_like(out) if g is None else g for g, out in given))


class _TwiceDifferentiable(torch.autograd.Function):
    """Lets cuDNN's outputs through, and their gradients back to cuDNN's own backward pass.

    That pass has no derivative. Where one is wanted, the gradients bypass it, in plain torch.
    """

    @staticmethod
    def forward(
        ctx: Any, kept: Tensor, final: Tensor, lengths: Tensor | None, *arguments: Any
    ) -> tuple[Tensor, Tensor]:
        ctx.keep, ctx.parts, *inputs = arguments
        ctx.save_for_backward(lengths, *inputs)
        ctx.set_materialize_grads(False)
        return kept.detach(), final.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        given = [grad for grad in grads if grad is not None]
        if not modes.needs_torch_backward(*given) and modes.is_eager(*given):
            return *grads, *[None] * (len(ctx.needs_input_grad) - 2)
        lengths, *inputs = ctx.saved_tensors
        return *[None] * 5, *_stepwise_gradients(grads, lengths, inputs, ctx.keep, ctx.parts)


class _Opaque(torch.autograd.Function):
    """For `torch.compile`, which cannot trace cuDNN with lengths that vary.

    Backward runs the forward pass again, since only cuDNN knows the size of what it keeps.
    """

    @staticmethod
    def forward(
        ctx: Any, form: str, lengths: Tensor | None, *inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.form = form
        ctx.save_for_backward(lengths, *inputs)
        with modes.below_autograd():
            return _forward_op(inputs[0], lengths, inputs[1:], form)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        lengths, *inputs = ctx.saved_tensors
        if modes.needs_torch_backward(*grads):
            return None, None, *_stepwise_gradients(grads, lengths, inputs)
        return None, None, *_backward_op(grads, lengths, inputs, ctx.form)


def _forward(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor], form: str
) -> tuple[Tensor, Tensor]:
    with torch.no_grad():
        states, final = _run([x], lengths, weights, "states", form)
    return states.contiguous(), final.contiguous()


def _forward_fake(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor], form: str
) -> tuple[Tensor, Tensor]:
    directions, hidden = len(weights) // 4, weights[1].shape[1]
    states = x.new_empty(*x.shape[:2], directions * hidden)
    return states, x.new_empty(directions, x.shape[0], hidden)


def _forward_autograd(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor], form: str
) -> tuple[Tensor, Tensor]:
    return _Opaque.apply(form, lengths, x, *weights)


def _backward(
    grads: Sequence[Tensor], lengths: Tensor | None, inputs: Sequence[Tensor], form: str
) -> list[Tensor]:
    # An operator runs below autograd, and leaving inference mode is the public way back up.
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        outputs = _run(leaves[:1], lengths, leaves[1:], "states", form)
        results = torch.autograd.grad(outputs, leaves, grads)
    # cuDNN's are views of one buffer, which an operator may not return.
    return [result.clone(memory_format=torch.contiguous_format) for result in results]


def _backward_fake(
    grads: Sequence[Tensor], lengths: Tensor | None, inputs: Sequence[Tensor], form: str
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in inputs]


_forward_op = define(
    "cudnn_gru(Tensor x, Tensor? lengths, Tensor[] weights, str form) -> (Tensor, Tensor)",
    _forward,
    _forward_fake,
    _forward_autograd,
)
_backward_op = define(
    "cudnn_gru_backward(Tensor[] grads, Tensor? lengths, Tensor[] inputs, str form) -> Tensor[]",
    _backward,
    _backward_fake,
)
