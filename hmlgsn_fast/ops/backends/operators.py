"""The calls as `torch.ops.hmlgsn`, which is how compilers and tracers see the kernels.

conv/operator.py and rnn/operator.py say what these operators do.
"""

from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops.conv import call as conv
from hmlgsn_fast.ops.rnn import call as rnn


def conv_forward(call: conv.Call) -> tuple[Tensor, Tensor]:
    weights, biases, options, backend = call.filters
    return torch.ops.hmlgsn.conv.default(call.x, weights, biases, call.lengths, *options, backend)


def conv_backward(backward: conv.Backward) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    call, grad_out, out, winner, need_x, need_weights = backward
    weights, _, options, backend = call.filters
    return torch.ops.hmlgsn.conv_backward.default(
        grad_out,
        call.x,
        weights,
        out,
        winner,
        call.lengths,
        *options,
        need_x,
        need_weights,
        backend,
    )


def rnn_forward(call: rnn.Call, save: bool) -> list[Tensor]:
    """What backward needs always comes last. It is empty unless `save` is true."""
    stack = call.stack
    return torch.ops.hmlgsn.rnn_layer.default(
        call.inputs,
        call.weights,
        call.lengths,
        stack.cell,
        stack.keep,
        stack.finals,
        save,
        call.backend,
    )


def rnn_backward(backward: rnn.Backward) -> tuple[list[Any], list[Any], list[Any]]:
    call = backward.call
    grads = torch.ops.hmlgsn.rnn_layer_backward.default(
        backward.grad_results,
        call.inputs,
        call.weights,
        backward.saved,
        call.lengths,
        call.stack.cell,
        call.stack.keep,
        backward.need_inputs,
        backward.need_weights,
        call.backend,
    )
    return grads[: len(call.inputs)], grads[len(call.inputs) :], []
