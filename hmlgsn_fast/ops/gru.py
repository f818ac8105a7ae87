"""Recurrent layers: choice of implementation, and the CPU GRU's autograd wrapper and operators.

A call names what it keeps of the states: all of them ("states"), their "mean" over each sentence,
or only the "last". It always returns that, then the final states, [directions, sentences, hidden].
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast.ops import dispatch, modes
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.checks import check_alike, check_choice
from hmlgsn_fast.ops.lengths import pad
from hmlgsn_fast.ops.library import define, vmap_by_loop


def is_fused(x: Tensor, backend: str) -> bool:
    """Whether the CPU kernels serve `x`. Raises if `backend` names one that cannot."""
    check_choice("backend", backend, dispatch.BACKENDS)
    if backend == "reference" or modes.needs_torch_forward():
        return False
    if torch.compiler.is_compiling():
        return x.is_cpu and backend in ("auto", "cpu") and cpu.IS_BUILT
    if backend == "auto" and not x.is_cpu:
        return False
    return dispatch.kernels(backend, x.device) is cpu


def recur(
    inputs: list[Tensor],
    lengths: Tensor | None,
    weights: list[Tensor],
    cell: str,
    keep: str,
    backend: str,
) -> tuple[Tensor, Tensor]:
    """One layer over `inputs` joined feature-wise, with torch's four weights for each direction."""
    x = inputs[0]
    if modes.autocast_dtype(x) is not None:
        inputs = [part.to(weights[0].dtype) for part in inputs]
    check_alike(inputs[0], weights)
    if cell == "gru" and is_fused(x, backend):
        return _fused(inputs, None if lengths is None else lengths.cpu(), weights, keep)

    if x.is_cuda and cell != "paper-gru":
        from hmlgsn_fast.ops.backends import cudnn

        if backend != "reference" or x.shape[1] > cudnn.MAX_STEPS:
            return cudnn.recur(inputs, lengths, weights, keep, backend)

    words = _joined_and_padded(inputs, lengths)
    if cell == "paper-gru" or x.is_meta or not modes.is_eager() or modes.needs_torch_forward():
        states, final = reference.stepwise_rnn(words, lengths, weights, cell)
    else:
        states, final = reference.packed_rnn(words, lengths, weights, cell)
    return _kept(states, lengths, keep), final


def _joined_and_padded(inputs: Sequence[Tensor], lengths: Tensor | None) -> Tensor:
    words = torch.cat(list(inputs), dim=-1) if len(inputs) > 1 else inputs[0]
    return pad(words, lengths) if words.dim() == 2 and lengths is not None else words


def _kept(states: Tensor, lengths: Tensor | None, keep: str) -> Tensor:
    if keep == "mean":
        return reference.mean_of_words(states, lengths)
    return states if keep == "states" else states.new_empty(0)


def _fused(
    inputs: list[Tensor], lengths: Tensor | None, weights: list[Tensor], keep: str
) -> tuple[Tensor, Tensor]:
    dtype = weights[0].dtype
    if dtype.itemsize < 4:
        widened = _fused([t.float() for t in inputs], lengths, [t.float() for t in weights], keep)
        return widened[0].to(dtype), widened[1].to(dtype)
    x, tensors = inputs[0], inputs + weights
    eager, training = modes.is_eager(*tensors), modes.needs_gradient(tensors)
    if eager and not training:
        return cpu.gru_forward(inputs, weights, lengths, keep, 0)[:2]
    # Traced code cannot count the real words, so it saves room for every position.
    words = int(lengths.sum()) if eager and lengths is not None else x.shape[0] * x.shape[1]
    if eager or modes.is_transformed():
        return GRU.apply(lengths, keep, words, len(inputs), *tensors)[:2]
    return _forward_op(inputs, weights, lengths, keep, words if training else 0)[:2]


class GRU(torch.autograd.Function):
    @staticmethod
    def forward(
        lengths: Tensor | None, keep: str, saved_words: int, parts: int, *tensors: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        run = cpu.gru_forward if modes.is_eager(*tensors) else _forward_op
        with modes.below_autograd():
            return run(tensors[:parts], tensors[parts:], lengths, keep, saved_words)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        lengths, ctx.keep, _, ctx.parts, *tensors = inputs
        ctx.mark_non_differentiable(output[2])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(lengths, output[2], *tensors)

    @staticmethod
    def backward(
        ctx: Any, grad_kept: Tensor | None, grad_final: Tensor | None, _: None
    ) -> tuple[Tensor | None, ...]:
        lengths, saved, *tensors = ctx.saved_tensors
        inputs, weights = tensors[: ctx.parts], tensors[ctx.parts :]
        needs = ctx.needs_input_grad[4:]
        grad_kept = None if ctx.keep == "last" else grad_kept
        if modes.needs_torch_backward(grad_kept, grad_final) or saved.shape[0] == 0:
            grads = _torch_backward(grad_kept, grad_final, inputs, weights, lengths, ctx.keep)
        else:
            given = [grad for grad in (grad_kept, grad_final) if grad is not None]
            run = cpu.gru_backward if modes.is_eager(*given, *tensors) else _backward_op
            wanted = (list(needs[: ctx.parts]), any(needs[ctx.parts :]))
            grads = run(grad_kept, grad_final, inputs, weights, saved, lengths, ctx.keep, *wanted)
        return None, None, None, None, *(grads[i] if need else None for i, need in enumerate(needs))

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Any, int]:
        return vmap_by_loop(GRU.apply, info.batch_size, in_dims, *args)


def _torch_backward(
    grad_kept: Tensor | None,
    grad_final: Tensor | None,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    keep: str,
) -> list[Tensor]:
    def forward(*tensors: Tensor) -> tuple[Tensor, Tensor]:
        words = _joined_and_padded(tensors[: len(inputs)], lengths)
        states, final = reference.stepwise_rnn(words, lengths, tensors[len(inputs) :])
        return _kept(states, lengths, keep), final

    outputs, pull_back, *_ = torch.func.vjp(forward, *inputs, *weights)
    grads = zip((grad_kept, grad_final), outputs, strict=True)
    return list(pull_back(tuple(torch.zeros_like(out) if g is None else g for g, out in grads)))


def _forward_autograd(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    keep: str,
    saved_words: int,
) -> tuple[Tensor, Tensor, Tensor]:
    if modes.needs_gradient((*inputs, *weights)):
        return GRU.apply(lengths, keep, saved_words, len(inputs), *inputs, *weights)
    with modes.below_autograd():
        return _forward_op(inputs, weights, lengths, keep, saved_words)


def _backward_fake(
    grad_kept: Tensor | None,
    grad_final: Tensor | None,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    *rest: Any,
) -> list[Tensor]:
    return cpu.gru_gradients(inputs, weights, *rest[-2:])


_forward_op = define(
    "gru(Tensor[] inputs, Tensor[] weights, Tensor? lengths, str keep, SymInt saved_words) "
    "-> (Tensor, Tensor, Tensor)",
    cpu.gru_forward,
    cpu.gru_outputs,
    _forward_autograd,
)
_backward_op = define(
    "gru_backward(Tensor? grad_kept, Tensor? grad_final, Tensor[] inputs, Tensor[] weights, "
    "Tensor saved, Tensor? lengths, str keep, bool[] need_inputs, bool need_weights) -> Tensor[]",
    cpu.gru_backward,
    _backward_fake,
)
