"""The Bi-GRU on a GPU: `torch.gru`, which is cuDNN there, made to keep every backend's promises.

There are two forms. "packed" is `nn.GRU` on a packed sequence, which needs the lengths on the host.
"unpacked" is two one-way GRUs on padded input, the second over each sentence reversed within its
length. It steps through padding, but it never reads lengths back, so a CUDA graph captures it, and
only for unpacked input does torch pick cuDNN's persistent kernel. Both also run on CPU tensors.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from hmlgsn_fast import reference
from hmlgsn_fast.ops import modes
from hmlgsn_fast.ops.library import define

# A larger batch goes in pieces: cuDNN counts a tensor's elements in 32 bits.
_MAX_ELEMENTS = 2**31 - 1


def bigru(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor], form: str = "unpacked"
) -> tuple[Tensor, Tensor]:
    """States [B, T, 2H] and final states [2, B, H], for the eight `weights` of an `nn.GRU`."""
    if modes.is_transformed() or modes.needs_torch_forward() or x.numel() == 0:
        return reference.stepwise_rnn(x, lengths, weights)
    if not modes.is_eager(x, *weights):
        return _forward_op(x, lengths, list(weights), form)
    outputs = _run(x, lengths, weights, form)
    if modes.needs_gradient((x, *weights)):
        return _TwiceDifferentiable.apply(*outputs, lengths, x, *weights)
    return outputs


def flatten(module: nn.Module, form: str = "unpacked") -> None:
    """Moves `module`'s eight GRU parameters to where cuDNN reads them, to save a copy a call."""
    parameters: Any = module.weights
    with torch.no_grad():
        for parameter, flat in zip(parameters, _flat(parameters, form), strict=True):
            if flat is not parameter:
                parameter.data = flat


def _run(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor], form: str
) -> tuple[Tensor, Tensor]:
    sentences, positions, features = x.shape
    at_once = max(1, _MAX_ELEMENTS // (positions * max(features, 2 * len(weights[0]))))
    if sentences > at_once:
        pieces = [
            _run(
                x[i : i + at_once],
                None if lengths is None else lengths[i : i + at_once],
                weights,
                form,
            )
            for i in range(0, sentences, at_once)
        ]
        states, final = zip(*pieces, strict=True)
        return torch.cat(states), torch.cat(final, dim=1)
    # Autocast would take cuDNN to float16 whatever type it was asked for.
    with torch.autocast(x.device.type, enabled=False):
        run = reference.packed_rnn if form == "packed" else _unpacked
        return run(x, lengths, _flat(weights, form))


def _unpacked(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Works on [T, B, features], which is cuDNN's layout."""
    positions, words = x.shape[1], x.transpose(0, 1)
    if lengths is None:
        forward, backward = _one_way(words, weights[:4]), _one_way(words.flip(0), weights[4:])
        return _concatenated(forward, backward.flip(0)), torch.stack([forward[-1], backward[-1]])

    ends = lengths.to(x.device, non_blocking=x.is_cuda).clamp(0, positions)[:, None]
    position = torch.arange(positions, device=x.device)[:, None, None]
    real = position < ends
    # Its own inverse, so each gradient that is scattered back has a cell to itself.
    mirror = torch.where(real, ends - 1 - position, position)
    words = torch.where(real, words, 0)
    forward = _one_way(words, weights[:4])
    backward = _one_way(words.gather(0, mirror.expand_as(words)), weights[4:])
    mirror = mirror.expand_as(backward)
    backward = backward.gather(0, mirror)
    final = torch.cat([forward.gather(0, mirror[:1]), backward[:1]])  # mirror[0] is the last word.
    states = torch.where(real.transpose(0, 1), _concatenated(forward, backward), 0)
    return states.contiguous(), torch.where(real[:1], final, 0)


def _concatenated(forward: Tensor, backward: Tensor) -> Tensor:
    return torch.cat([forward.transpose(0, 1), backward.transpose(0, 1)], dim=2)


def _one_way(words: Tensor, weights: Sequence[Tensor]) -> Tensor:
    start = words.new_zeros(1, words.shape[1], weights[1].shape[1])
    # cuDNN keeps what backward needs only when "training", so that follows autograd, not eval().
    training = modes.needs_gradient((words, *weights))
    return torch.gru(words, start, list(weights), True, 1, 0.0, training, False, False)[0]


def _flat(weights: Sequence[Tensor], form: str) -> list[Tensor]:
    """The weights, in cuDNN's buffers: one for each call, with its matrices before its biases."""
    flat = list(weights)
    for order in [(0, 1, 4, 5, 2, 3, 6, 7)] if form == "packed" else [(0, 1, 2, 3), (4, 5, 6, 7)]:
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
    grads: Sequence[Tensor], lengths: Tensor | None, inputs: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    def forward(x: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        return reference.stepwise_rnn(x, lengths, weights)

    with torch.autocast(inputs[0].device.type, enabled=False):
        return torch.func.vjp(forward, *inputs)[1](tuple(grads))


class _TwiceDifferentiable(torch.autograd.Function):
    """Lets cuDNN's outputs through, and their gradients back to cuDNN's own backward pass.

    That pass has no derivative. Where one is wanted, the gradients go round it, in plain torch.
    """

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, final: Tensor, lengths: Tensor | None, *inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(lengths, *inputs)
        ctx.inputs = len(inputs)
        return states.detach(), final.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if not modes.needs_torch_backward(*grads):
            return *grads, None, *[None] * ctx.inputs
        lengths, *inputs = ctx.saved_tensors
        return None, None, None, *_stepwise_gradients(grads, lengths, inputs)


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
        states, final = _run(x, lengths, weights, form)
    return states.contiguous(), final.contiguous()


def _forward_fake(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor], form: str
) -> tuple[Tensor, Tensor]:
    hidden = weights[1].shape[1]
    return x.new_empty(*x.shape[:2], 2 * hidden), x.new_empty(2, x.shape[0], hidden)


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
        results = torch.autograd.grad(_run(leaves[0], lengths, leaves[1:], form), leaves, grads)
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
