"""The usual call, float32 inference on a CPU, with as little Python as will do.

Each function returns None unless everything is ordinary and valid. The caller then takes the
general path, which handles the rest and explains errors. Shapes and lengths are checked in C++.
"""

from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import modes
from hmlgsn_fast.ops.backends import cpu


def layer(
    x: Any, lengths: Any, parameters: list[Any], groups: int, activation: str, backend: str
) -> Tensor | None:
    """`parameters` are the filters, then their biases."""
    if (arrays := _arrays([x, *parameters], lengths, backend)) is None:
        return None
    out = x.new_empty((*arrays[0][1][:2], groups))
    arguments = (arrays[0], cpu.array(lengths), arrays[1:], activation, cpu.array(out))
    run = cpu.native().try_layer
    return (
        out
        if modes.profiled("hmlgsn::conv_max", run, torch.get_num_threads(), *arguments)
        else None
    )


def encoder(
    x: Any,
    lengths: Any,
    parameters: list[Any],
    cell: str,
    rnn: list[Any],
    size: int,
    activation: str,
    backend: str,
) -> Tensor | None:
    """The layer, a recurrent one, and its last states, `size` values in all."""
    if (arrays := _arrays([x, *parameters, *rnn], lengths, backend)) is None:
        return None
    out, split = x.new_empty((arrays[0][1][0], size)), 1 + len(parameters)
    arguments = (arrays[0], cpu.array(lengths), arrays[1:split], activation, cell, arrays[split:])
    run, threads = cpu.native().try_encoder, torch.get_num_threads()
    done = modes.profiled("hmlgsn::encode", run, threads, *arguments, cpu.array(out))
    return out if done else None


def _arrays(tensors: list[Any], lengths: Any, backend: str) -> list[cpu.Array] | None:
    if not (modes.allows_fast_path() and backend in ("auto", "cpu") and cpu.IS_BUILT):
        return None
    if lengths is not None and not (
        type(lengths) is Tensor
        and lengths.dtype is torch.int64
        and lengths.is_cpu
        and lengths.dim()
    ):
        return None
    plain, float32, tracks = modes.PLAIN_TYPES, torch.float32, torch.is_grad_enabled()
    arrays: list[cpu.Array] = []
    for tensor in tensors:
        if (
            type(tensor) not in plain
            or not tensor.is_cpu
            or tensor.dtype is not float32
            or (tracks and tensor.requires_grad)
            or tensor.is_neg()
            or not (address := tensor.data_ptr())
        ):
            return None
        arrays.append((address, tensor.shape, tensor.stride()))
    return arrays if len(arrays[0][1]) == 3 else None
