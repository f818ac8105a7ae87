"""Recurrent layers: choice of implementation, and the CPU kernels' autograd wrapper and operators.

A call names what it keeps of the states: all of them ("states"), their "mean" over each sentence,
or only the "last". It always returns that, then the final states, [directions, sentences, hidden].
In the kernels an LSTM's initial and final states are twice as wide: hidden state, then cell state.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.ops import dispatch, modes, onnx
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.backends.cpu import Layer
from hmlgsn_fast.ops.checks import check_alike
from hmlgsn_fast.ops.lengths import pad
from hmlgsn_fast.ops.library import define, define_alias, eager_apply, torch_gradients, vmap_by_loop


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


def rnn(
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
    if is_fused(x, backend):
        lengths = None if lengths is None else lengths.cpu()
        kept, final = fused_rnn(Layer(cell, keep), inputs, weights, lengths)
        return kept, final[:, :, : weights[1].shape[1]] if cell == "lstm" else final

    if not torch.compiler.is_dynamo_compiling() and modes.is_exporting_onnx():
        states, final = onnx.rnn(_joined_and_padded(inputs, lengths), lengths, weights, cell)
        return _kept(states, lengths, keep), final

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


def fused_rnn(
    layer: Layer,
    inputs: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    initial: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The CPU kernels. Only eager calls may have an initial state, or be time-major."""
    dtype = weights[0].dtype
    if dtype.itemsize < 4:
        widened = [[t.float() for t in tensors] for tensors in (inputs, weights)]
        kept, final = fused_rnn(layer, widened[0], widened[1], lengths)
        return kept.to(dtype), final.to(dtype)
    x, tensors = inputs[0], inputs + weights
    eager = modes.is_eager(*tensors)
    training = modes.needs_gradient(tensors if initial is None else [*tensors, initial])
    if eager and not training:
        arguments = (layer, inputs, weights, lengths, 0, initial)
        return modes.profiled("hmlgsn::rnn", cpu.rnn_forward, *arguments)[:2]
    if eager:
        words = _positions(x) if lengths is None or x.dim() == 2 else int(lengths.sum())
        return _eager_apply(layer, words, len(inputs), lengths, initial, *tensors)[:2]
    if modes.is_transformed():
        return RNN.apply(layer, None, len(inputs), lengths, None, *tensors)[:2]
    save = training and not torch.jit.is_tracing()  # a trace is checked against one in inference
    return _forward_op(inputs, weights, lengths, layer.cell, layer.keep, save)[:2]


def _positions(x: Tensor) -> int:
    return x.shape[0] * x.shape[1] if x.dim() == 3 else x.shape[0]


class RNN(torch.autograd.Function):
    """`words` is how many there are; None where they cannot be counted, as in traced code."""

    @staticmethod
    def forward(
        layer: Layer,
        words: int | None,
        parts: int,
        lengths: Tensor | None,
        initial: Tensor | None,
        *tensors: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weights = tensors[:parts], tensors[parts:]
        if words is not None:
            return cpu.rnn_forward(layer, inputs, weights, lengths, words, initial)
        with modes.below_autograd():
            return _forward_op(inputs, weights, lengths, layer.cell, layer.keep, True)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.layer, _, ctx.parts, *tensors = inputs
        ctx.mark_non_differentiable(output[2])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[2], *tensors)

    @staticmethod
    def backward(
        ctx: Any, grad_kept: Tensor | None, grad_final: Tensor | None, _: None
    ) -> tuple[Tensor | None, ...]:
        saved, lengths, initial, *tensors = ctx.saved_tensors
        layer, parts, (need_initial, *needs) = ctx.layer, ctx.parts, ctx.needs_input_grad[4:]
        grads = (None if layer.keep == "last" else grad_kept, grad_final)
        arguments = (*grads, tensors[:parts], tensors[parts:], saved, lengths)
        wanted, grad_initial = (needs[:parts], any(needs[parts:])), None
        eager = modes.is_eager(*(grad for grad in grads if grad is not None), *tensors)
        if modes.needs_torch_backward(*grads) or (layer.time_major and not eager):
            grad_initial, *results = _torch_backward(layer, grads, tensors, parts, lengths, initial)
        elif eager:
            grad_initial = initial.new_empty(initial.shape) if need_initial else None
            results = cpu.rnn_backward(layer, *arguments, *wanted, grad_initial)
        else:
            results = _backward_op(*arguments, layer.cell, layer.keep, *wanted)
        needed = (result if need else None for result, need in zip(results, needs, strict=True))
        return None, None, None, None, grad_initial if need_initial else None, *needed

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Any, int]:
        return vmap_by_loop(RNN.apply, info.batch_size, (None, *in_dims[1:]), *args)


_eager_apply = eager_apply(RNN)


def _torch_backward(
    layer: Layer,
    grads: Sequence[Tensor | None],
    tensors: Sequence[Tensor],
    parts: int,
    lengths: Tensor | None,
    initial: Tensor | None,
) -> list[Tensor]:
    """The gradients of the initial state, the inputs and the weights."""
    if initial is None:
        _, final, _ = cpu.rnn_outputs(layer, tensors[:parts], tensors[parts:], lengths, 0)
        initial = torch.zeros_like(final)

    def forward(initial: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        x, weights = tensors[0], tensors[parts:]
        if not layer.time_major:
            words = _joined_and_padded(tensors[:parts], lengths)
            states, final = reference.stepwise_rnn(words, lengths, weights, layer.cell, initial)
            return _kept(states, lengths, layer.keep), final
        ends = real = None
        if lengths is not None:
            real = torch.arange(initial.shape[1]) < lengths[:, None]
            x, ends = x.new_zeros(*real.shape, x.shape[1]).index_put((real,), x), real.sum(0)
        states, final = reference.stepwise_rnn(
            x.transpose(0, 1), ends, weights, layer.cell, initial
        )
        return states.transpose(0, 1) if real is None else states.transpose(0, 1)[real], final

    return torch_gradients(forward, [initial, *tensors], grads)


def _operator(launch: Any) -> Any:
    """Saves room for every position, since traced code cannot count the real words."""
    return lambda inputs, weights, lengths, cell, keep, save: launch(
        Layer(cell, keep), inputs, weights, lengths, _positions(inputs[0]) if save else 0
    )


def _forward_autograd(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    cell: str,
    keep: str,
    save: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    # A program recorded in inference may yet be trained.
    if modes.needs_gradient((*inputs, *weights)):
        return RNN.apply(Layer(cell, keep), None, len(inputs), lengths, None, *inputs, *weights)
    with modes.below_autograd():
        return _forward_op(inputs, weights, lengths, cell, keep, save)


def _backward(*arguments: Any) -> list[Tensor]:
    *tensors, cell, keep, need_inputs, need_weights = arguments
    return cpu.rnn_backward(Layer(cell, keep), *tensors, need_inputs, need_weights)  # type: ignore[call-arg]


def _backward_fake(*arguments: Any) -> list[Tensor]:
    _, _, inputs, weights, *_, need_inputs, need_weights = arguments
    return cpu.rnn_gradients([*inputs, *weights], [*need_inputs, *[need_weights] * len(weights)])


_forward_op = define(
    "rnn(Tensor[] inputs, Tensor[] weights, Tensor? lengths, str cell, str keep, bool save) "
    "-> (Tensor, Tensor, Tensor)",
    _operator(cpu.rnn_forward),
    _operator(cpu.rnn_outputs),
    _forward_autograd,
)
_backward_op = define(
    "rnn_backward(Tensor? grad_kept, Tensor? grad_final, Tensor[] inputs, Tensor[] weights, "
    "Tensor saved, Tensor? lengths, str cell, str keep, bool[] need_inputs, bool need_weights) "
    "-> Tensor[]",
    _backward,
    _backward_fake,
)

# Programs exported with the first release name these.
define_alias(
    "gru(Tensor[] inputs, Tensor[] weights, Tensor? lengths, str keep, SymInt saved_words) "
    "-> (Tensor, Tensor, Tensor)",
    lambda *given: _forward_op(*given[:3], "gru", given[3], bool(given[4] > 0)),
)
define_alias(
    "gru_backward(Tensor? grad_kept, Tensor? grad_final, Tensor[] inputs, Tensor[] weights, "
    "Tensor saved, Tensor? lengths, str keep, bool[] need_inputs, bool need_weights) -> Tensor[]",
    lambda *given: _backward_op(*given[:6], "gru", *given[6:]),
)
