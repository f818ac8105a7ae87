"""Runs the call of a frozen linear layer or convolution."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from hmlgsn_fast.ops import route, torch_state
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.conv1d.call import Call, Ending, Settings
from hmlgsn_fast.ops.conv1d.packed import PackedConv1d

_MOST_DIMENSIONS = 4  # of what the kernels read


def convolve(
    x: Any, weight: Any, bias: Any, settings: Settings | None, ending: Ending | None = None
) -> Tensor | None:
    """What torch's function gives, or None where that should run. No `settings` is `linear`."""
    packed = getattr(weight, "packed", None)
    if type(packed) is not PackedConv1d or packed.native is None or weight.index is None:
        return None
    tensors = (x,) if bias is None else (x, bias)
    taken = route.choose((*tensors, *ending.tensors()) if ending else tensors, "cpu", route.PACKED)
    if taken.kernels is not cpu:
        outside = torch.compiler.disable(convolve) if is_dynamo_compiling() else None
        return outside and outside(x, weight, bias, settings, ending)
    if torch_state.in_autocast() and torch_state.autocast_dtype(x) and x.is_floating_point():
        x = x.float()
    if settings is None and x.dim() > _MOST_DIMENSIONS:
        out = cpu.conv1d_forward(Call(x.flatten(0, -2), packed, bias, None, ending))
        return out if out is None else out.unflatten(0, x.shape[:-1])
    return cpu.conv1d_forward(Call(x, packed, bias, settings, ending))


def elu(x: Any, alpha: float) -> Tensor | None:
    """The same for `elu`, on which torch takes ten times as long as on other rectifiers."""
    return cpu.elu_forward(x, alpha) if route.choose((x,), "cpu", route.PACKED).kernels else None
