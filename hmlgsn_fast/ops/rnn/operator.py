"""`torch.ops.hmlgsn.rnn_layer` and its backward pass. Exported programs name the first."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.ops import dispatch, route, torch_state
from hmlgsn_fast.ops.backends import cpu, operators
from hmlgsn_fast.ops.library import define
from hmlgsn_fast.ops.rnn.autograd import differentiable
from hmlgsn_fast.ops.rnn.call import Backward, Call, Layer
from hmlgsn_fast.ops.rnn.run import COVERAGE
from hmlgsn_fast.ops.weights import PER_DIRECTION, directions_of


def _is_on_cpu(call: Call) -> bool:
    return route.kernels_for(call.inputs[0], call.backend, COVERAGE[call.stack.cell]) is cpu


def _positions(call: Call) -> int:
    """Recorded code cannot count the real words, so it saves a row for each of these."""
    x = call.inputs[0]
    return x.shape[0] * x.shape[1] if x.dim() == 3 else x.shape[0]


def _hidden(call: Call) -> int:
    return directions_of(call.weights)[0].weight_hh.shape[1]


def _room_to_save(call: Call, save: bool) -> Tensor:
    x, stack = call.inputs[0], call.stack
    per_word = stack.directions * CELLS[stack.cell].saved * _hidden(call)
    dtype = torch.promote_types(x.dtype, torch.float32)
    return x.new_empty((_positions(call) if save else 0, per_word), dtype=dtype)


def _forward(call: Call, save: bool) -> list[Tensor]:
    if not _is_on_cpu(call):
        results = dispatch.load("cudnn").forward(call)[: 1 + call.stack.finals]
    elif save:
        return cpu.rnn_forward(call, _positions(call))
    else:
        results = cpu.rnn_forward(call)
    return [*results, _room_to_save(call, save).zero_()]


def _forward_fake(call: Call, save: bool) -> list[Tensor]:
    x, stack, hidden = call.inputs[0], call.stack, _hidden(call)
    sentences = (x if call.lengths is None else call.lengths).shape[0]
    rows = x.shape[:-1] if stack.keep == "states" else [sentences]
    states = [x.new_empty((stack.directions, sentences, hidden)) for _ in range(stack.finals)]
    return [x.new_empty((*rows, stack.directions * hidden)), *states, _room_to_save(call, save)]


def _forward_below_autograd(call: Call, save: bool) -> list[Tensor]:
    with torch_state.below_autograd():
        return operators.rnn_forward(call, save)


_BELOW_AUTOGRAD = SimpleNamespace(
    rnn_forward=lambda call, saved_rows: _forward_below_autograd(call, call.inputs[0].is_cpu),
    rnn_backward=operators.rnn_backward,
)


def _forward_autograd(call: Call, save: bool) -> list[Tensor]:
    # A program recorded in inference may yet be trained.
    if torch_state.needs_gradient((*call.inputs, *call.weights)):
        return list(differentiable(_BELOW_AUTOGRAD, call))
    return _forward_below_autograd(call, save)


def _needs(backward: Backward) -> list[bool]:
    return [*backward.need_inputs, *[backward.need_weights] * len(backward.call.weights)]


def _backward(backward: Backward) -> list[Tensor]:
    if _is_on_cpu(backward.call):
        grad_inputs, grad_weights, _ = cpu.rnn_backward(backward)
        grads = [*grad_inputs, *grad_weights]
    else:
        grads = dispatch.load("cudnn").backward(backward)
    x = backward.call.inputs[0]
    return [
        grad if need else x.new_empty(0) for grad, need in zip(grads, _needs(backward), strict=True)
    ]


def _backward_fake(backward: Backward) -> list[Tensor]:
    wanted = zip([*backward.call.inputs, *backward.call.weights], _needs(backward), strict=True)
    return [tensor.new_empty(tensor.shape if need else 0) for tensor, need in wanted]


def _with_forward_schema(function: Callable[[Call, bool], Any]) -> Callable[..., Any]:
    def adapted(
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        lengths: Tensor | None,
        cell: str,
        keep: str,
        finals: int,
        save: bool,
        backend: str,
    ) -> Any:
        layer = Layer(weights, cell, len(weights) // PER_DIRECTION, backend)
        return function(layer.call(inputs, lengths, keep, finals), save)

    return adapted


def _with_backward_schema(function: Callable[[Backward], Any]) -> Callable[..., Any]:
    def adapted(
        grads: Sequence[Tensor | None],
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        saved: Tensor,
        lengths: Tensor | None,
        cell: str,
        keep: str,
        need_inputs: Sequence[bool],
        need_weights: bool,
        backend: str,
    ) -> Any:
        layer = Layer(weights, cell, len(weights) // PER_DIRECTION, backend)
        call = layer.call(inputs, lengths, keep, finals=len(grads) - 1)
        return function(Backward(call, saved, grads, need_inputs, need_weights))

    return adapted


define(
    "rnn_layer(Tensor[] inputs, Tensor[] weights, Tensor? lengths, str cell, str keep, int finals, "
    "bool save, str backend) -> Tensor[]",
    kernel=_with_forward_schema(_forward),
    fake=_with_forward_schema(_forward_fake),
    autograd=_with_forward_schema(_forward_autograd),
)
define(
    "rnn_layer_backward(Tensor?[] grads, Tensor[] inputs, Tensor[] weights, Tensor saved, "
    "Tensor? lengths, str cell, str keep, bool[] need_inputs, bool need_weights, str backend) "
    "-> Tensor[]",
    kernel=_with_backward_schema(_backward),
    fake=_with_backward_schema(_backward_fake),
)
