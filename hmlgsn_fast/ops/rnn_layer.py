"""One recurrent layer over sentences of different lengths, on every route and backend."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.ops import dispatch, frozen, onnx, rnn, route
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.backends import torch as torch_backend
from hmlgsn_fast.ops.checks import check_alike
from hmlgsn_fast.ops.lengths import Lengths, checked_lengths, is_readable, lengths_for
from hmlgsn_fast.ops.library import define


class Layer(NamedTuple):
    weights: Sequence[Tensor]  # torch's four for each direction
    cell: str
    backend: str
    packed: Any = None  # in place of the weights, if the layer is frozen


def recur(
    layer: Layer, inputs: Sequence[Tensor], lengths: Lengths, keep: str, finals: int = 0
) -> Sequence[Tensor]:
    """What `rnn.Stack` describes, for `inputs` side by side. Only the CPU's may be unpadded."""
    weights, cell, backend, packed = layer
    if packed is not None:
        return frozen.call(packed.forward, inputs, lengths, (), None, keep, finals, rnn.BY_SENTENCE)
    if route.in_autocast() and route.autocast_dtype(inputs[0]) is not None:
        inputs = [part.to(weights[0].dtype) for part in inputs]
    x, stack = inputs[0], rnn.Stack(cell, keep, finals, len(weights) // 4)
    taken = route.choose((*inputs, *weights))
    on_cpu = taken in route.EAGER and dispatch.is_cpu(backend, x)
    if on_cpu and is_readable(lengths):
        try:
            return rnn.run(taken, stack, lengths, None, inputs, weights)
        except cpu.Misfit:
            pass  # The checks say why.

    check_choice("backend", backend, dispatch.BACKENDS)
    check_alike(x, weights)
    lengths = lengths_for(x, lengths) if x.is_cpu else checked_lengths(lengths, x)
    if on_cpu:
        return rnn.run(taken, stack, lengths, None, inputs, weights)
    has_operator = CELLS[cell].operator is not None
    if taken == route.OPERATOR and backend != "reference" and (x.is_cpu or has_operator):
        # A trace is checked against one in inference.
        save = x.is_cpu and route.needs_gradient((*inputs, *weights)) and not torch.jit.is_tracing()
        return _forward_op(inputs, weights, lengths, cell, keep, finals, save, backend)[:-1]
    arguments = (inputs, lengths, weights, cell, keep)
    if taken not in route.EAGER or not has_operator or x.is_meta:
        run = onnx.rnn if route.is_exporting_onnx() else reference.stepwise_rnn
        results = torch_backend.recur(*arguments, run)
    elif backend in ("cuda", "triton") or (x.is_cuda and _needs_cudnn(x, backend)):
        results = dispatch.load("cudnn").recur(*arguments, backend)
    else:
        results = torch_backend.recur(*arguments, reference.packed_rnn)
    return results[: 1 + finals]


def _needs_cudnn(x: Tensor, backend: str) -> bool:
    """The reference is cuDNN too, but cannot go in pieces."""
    return backend != "reference" or x.shape[1] > dispatch.load("cudnn").MAX_STEPS


def _positions(x: Tensor) -> int:
    """Recorded code cannot count the real words, so it saves a row for each of these."""
    return x.shape[0] * x.shape[1] if x.dim() == 3 else x.shape[0]


def _forward(*arguments: Any) -> list[Tensor]:
    inputs, weights, lengths, cell, keep, finals, save, backend = arguments
    stack = rnn.Stack(cell, keep, finals, len(weights) // 4)
    if dispatch.is_cpu(backend, inputs[0]):
        room = _positions(inputs[0]) if save else None
        results = cpu.rnn_forward(stack, lengths, None, inputs, weights, (), (), room, None)
    else:
        results = dispatch.load("cudnn").forward(inputs, lengths, weights, cell, keep)[: 1 + finals]
    return results if len(results) > 1 + finals else [*results, _saved(*arguments).zero_()]


def _saved(inputs: Sequence[Tensor], weights: Sequence[Tensor], *rest: Any) -> Tensor:
    _, cell, _, _, save, _ = rest
    x, per_word = inputs[0], len(weights) // 4 * CELLS[cell].saved * weights[1].shape[1]
    dtype = torch.promote_types(x.dtype, torch.float32)
    return x.new_empty((_positions(x) if save else 0, per_word), dtype=dtype)


def _forward_fake(*arguments: Any) -> list[Tensor]:
    (x, *_), weights, lengths, _, keep, finals, *_ = arguments
    directions, hidden = len(weights) // 4, weights[1].shape[1]
    sentences = (x if lengths is None else lengths).shape[0]
    kept = x.new_empty((*(x.shape[:-1] if keep == "states" else [sentences]), directions * hidden))
    states = [x.new_empty((directions, sentences, hidden)) for _ in range(finals)]
    return [kept, *states, _saved(*arguments)]


def _forward_autograd(*arguments: Any) -> list[Tensor]:
    inputs, weights, lengths, cell, keep, finals, _, backend = arguments
    # A program recorded in inference may yet be trained.
    if not route.needs_gradient((*inputs, *weights)):
        with route.below_autograd():
            return _forward_op(*arguments)
    kernels = rnn.Kernels(partial(_save, backend), partial(_pull_back, backend), True)
    stack, groups = rnn.Stack(cell, keep, finals, len(weights) // 4), (len(inputs), len(weights), 0)
    return list(rnn.Recurrence.apply(kernels, stack, groups, lengths, None, *inputs, *weights))


def _save(backend: str, stack: rnn.Stack, lengths: Tensor | None, *rest: Any) -> list[Tensor]:
    _, inputs, weights, *_ = rest
    with route.below_autograd():
        return _forward_op(inputs, weights, lengths, *stack[:3], inputs[0].is_cpu, backend)


def _pull_back(backend: str, stack: rnn.Stack, lengths: Tensor | None, *rest: Any) -> list[Tensor]:
    _, inputs, weights, _, saved, grads, need_inputs, need_weights, *_ = rest
    tensors = (grads, inputs, weights, saved, lengths)
    return _backward_op(*tensors, stack.cell, stack.keep, need_inputs, need_weights, backend)


def _backward(*arguments: Any) -> list[Tensor]:
    grads, inputs, weights, saved, lengths, cell, keep, *needs, backend = arguments
    if dispatch.is_cpu(backend, inputs[0]):
        stack = rnn.Stack(cell, keep, len(grads) - 1, len(weights) // 4)
        tensors = (lengths, None, inputs, weights, (), saved, grads)
        results = cpu.rnn_backward(stack, *tensors, *needs, False, None)
    else:
        results = dispatch.load("cudnn").backward(grads, inputs, lengths, weights, cell, keep)
    wanted = [*needs[0], *[needs[1]] * len(weights)]
    return [results[i] if need else inputs[0].new_empty(0) for i, need in enumerate(wanted)]


def _backward_fake(*arguments: Any) -> list[Tensor]:
    _, inputs, weights, *_, need_inputs, need_weights, _ = arguments
    wanted = zip([*inputs, *weights], [*need_inputs, *[need_weights] * len(weights)], strict=True)
    return [tensor.new_empty(tensor.shape if need else 0) for tensor, need in wanted]


_forward_op = define(
    "rnn_layer(Tensor[] inputs, Tensor[] weights, Tensor? lengths, str cell, str keep, int finals, "
    "bool save, str backend) -> Tensor[]",
    _forward,
    _forward_fake,
    _forward_autograd,
)
_backward_op = define(
    "rnn_layer_backward(Tensor?[] grads, Tensor[] inputs, Tensor[] weights, Tensor saved, "
    "Tensor? lengths, str cell, str keep, bool[] need_inputs, bool need_weights, str backend) "
    "-> Tensor[]",
    _backward,
    _backward_fake,
)
