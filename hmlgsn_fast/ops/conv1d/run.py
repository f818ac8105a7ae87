"""Runs the call of a frozen linear layer or convolution."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from hmlgsn_fast.ops import route, torch_state
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.conv1d.call import Call, Settings
from hmlgsn_fast.ops.conv1d.packed import PackedConv1d

_MOST_DIMENSIONS = 4  # of what the kernels read


def convolve(x: Any, weight: Any, bias: Any, settings: Settings | None) -> Tensor | None:
    """What torch's function gives, or None where that should run. No `settings` is `linear`."""
    packed = getattr(weight, "packed", None)
    if type(packed) is not PackedConv1d or packed.native is None or weight.index is None:
        return None
    taken = route.choose((x,) if bias is None else (x, bias), "cpu", route.PACKED)
    if taken.kernels is not cpu:
        return (
            torch.compiler.disable(convolve)(x, weight, bias, settings)
            if is_dynamo_compiling()
            else None
        )
    if torch_state.in_autocast() and torch_state.autocast_dtype(x) and x.is_floating_point():
        x = x.float()
    if settings is None and x.dim() > _MOST_DIMENSIONS:
        out = cpu.conv1d_forward(Call(x.flatten(0, -2), packed, bias, None))
        return out if out is None else out.unflatten(0, x.shape[:-1])
    return cpu.conv1d_forward(Call(x, packed, bias, settings))
