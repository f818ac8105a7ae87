"""Runs a recurrent stack's call, by the route that it is given."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hmlgsn_fast import reference
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.ops import dispatch, route, switch, torch_state
from hmlgsn_fast.ops.autocast import Autocast
from hmlgsn_fast.ops.backends import cpu, operators
from hmlgsn_fast.ops.backends import torch as torch_backend
from hmlgsn_fast.ops.checks import check_alike
from hmlgsn_fast.ops.lengths import checked_lengths, for_cpu_kernels, lengths_for
from hmlgsn_fast.ops.packed import outside_the_graph
from hmlgsn_fast.ops.rnn import onnx
from hmlgsn_fast.ops.rnn.autograd import differentiable
from hmlgsn_fast.ops.rnn.call import Call
from hmlgsn_fast.ops.rnn.packed import PackedStack
from hmlgsn_fast.ops.rnn.result_type import result_type
from hmlgsn_fast.ops.weights import directions_of


def recur(call: Call) -> Any:
    """The call's results. None if it stands in for torch's operator, which should then run."""
    stack, inputs, weights, lengths, _, initial, dropout, _, backend, _ = call
    lower = torch_state.autocast_dtype(inputs[0]) if torch_state.in_autocast() else None
    if is_packed := type(weights) is PackedStack:
        taken = route.choose((*inputs, *initial), "cpu", route.PACKED)
    else:
        coverage = route.STAND_IN if stack.stands_in else COVERAGE[stack.cell]
        taken = route.choose((*inputs, *initial, *weights), backend, coverage)

    if taken.kernels is cpu:
        if lower and stack.stands_in and not is_packed:
            if (result := result_type(call, lower)) is None:
                return None
            call = _giving(result, call, lower)
        elif lower:
            call = _giving(torch.float32 if is_packed else weights[0].dtype, call, lower)
        if lengths is not None and (readable := for_cpu_kernels(inputs[0], lengths)) is not lengths:
            call = call._replace(lengths=readable)
        if dropout:
            call = _with_masks(call)
        return cpu.rnn_forward(call) if taken.way == route.KERNEL else differentiable(cpu, call)
    if is_packed:
        return outside_the_graph(recur, taken)(call)
    if stack.stands_in:
        return None

    call = _checked(_with_inputs_in(weights[0].dtype, call) if lower else call)
    if taken.way == route.OPERATOR:
        # A trace is checked against one in inference.
        is_trained = torch_state.needs_gradient((*inputs, *weights)) and not torch.jit.is_tracing()
        return operators.rnn_forward(call, save=inputs[0].is_cpu and is_trained)[:-1]
    with switch.plain_torch(taken):
        return _in_cudnn_or_torch(call, taken)[: 1 + stack.finals]


def _cudnn(backend: str, x: Tensor) -> ModuleType | None:
    return dispatch.load("cudnn") if x.is_cuda or backend != "auto" else None


COVERAGE = {
    name: route.Coverage(elsewhere=_cudnn if cell.operator else None)
    for name, cell in CELLS.items()
}


def _in_cudnn_or_torch(call: Call, taken: route.Route) -> Sequence[Tensor]:
    x, stack = call.inputs[0], call.stack
    arguments = (call.inputs, call.lengths, call.weights, stack.cell, stack.keep)
    if taken.kernels is not None:
        return taken.kernels.recur(*arguments, backend=call.backend)
    if not taken.is_eager or x.is_meta or not CELLS[stack.cell].operator:
        run = onnx.rnn if torch_state.is_exporting_onnx() else reference.stepwise_rnn
        return torch_backend.recur(*arguments, run=run)
    # On a GPU the reference is cuDNN too, but it cannot go in pieces.
    if x.is_cuda and x.shape[1] > (cudnn := dispatch.load("cudnn")).MAX_STEPS:
        return cudnn.recur(*arguments, backend="reference")
    return torch_backend.recur(*arguments, run=reference.packed_rnn)


def _giving(result: torch.dtype, call: Call, lower: torch.dtype) -> Call:
    if torch.float64 in (result, call.inputs[0].dtype):  # which the kernels mix with no other
        return _with_inputs_in(result, call)
    return call._replace(autocast=Autocast(lower, result))


def _with_inputs_in(dtype: torch.dtype, call: Call) -> Call:
    """Autocast may have lowered what other layers gave."""
    return call._replace(inputs=[part.to(dtype) for part in call.inputs])


def _with_masks(call: Call) -> Call:
    """Drawn as torch draws them, so that a seed gives the same."""
    stack, words = call.stack, call.inputs[0]
    hidden = directions_of(call.weights, stack.has_biases)[0].weight_hh.shape[-1]
    computed = torch.promote_types(words.dtype, torch.float32)
    ones = words.new_ones(*words.shape[:-1], stack.directions * hidden, dtype=computed)
    masks = [functional.dropout(ones, call.dropout) for _ in range(stack.layers - 1)]
    return call._replace(masks=masks)


def _checked(call: Call) -> Call:
    x = call.inputs[0]
    check_choice("backend", call.backend, dispatch.BACKENDS)
    check_alike(x, call.weights)
    # cuDNN may want them on the host.
    lengths = lengths_for(x, call.lengths) if x.is_cpu else checked_lengths(call.lengths, x)
    return Call(call.stack, call.inputs, call.weights, lengths, backend=call.backend)
