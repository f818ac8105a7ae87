"""How each kind of layer is frozen: what is packed, and what then stands for its weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from hmlgsn_fast import cells
from hmlgsn_fast.nn import torch_rnn
from hmlgsn_fast.nn.attributes import is_plain
from hmlgsn_fast.nn.convolutions import Convolutions
from hmlgsn_fast.nn.freezing import guards, layers
from hmlgsn_fast.nn.recurrent import Recurrent
from hmlgsn_fast.ops.conv.packed import PackedFilters
from hmlgsn_fast.ops.conv1d.call import Layer
from hmlgsn_fast.ops.conv1d.packed import pack_conv1d
from hmlgsn_fast.ops.frozen_weight import FrozenWeight, frozen_parameter
from hmlgsn_fast.ops.packed import Packed
from hmlgsn_fast.ops.rnn.packed import PackedStack, pack_stack
from hmlgsn_fast.ops.weights import Direction

_FASTER_CLASSES: dict[type, type] = {
    nn.Linear: layers.FrozenLinear,
    nn.Conv1d: layers.FrozenConv1d,
    nn.Conv2d: layers.FrozenConv2d,
    nn.ConvTranspose1d: layers.FrozenConvTranspose1d,
    nn.GRU: layers.FrozenGRU,
    torch_rnn.GRU: layers.FrozenGRU,
    nn.LSTM: layers.FrozenLSTM,
    torch_rnn.LSTM: layers.FrozenLSTM,
    nn.GRUCell: layers.FrozenGRUCell,
    nn.LSTMCell: layers.FrozenLSTMCell,
}
# A kernel at least this long, over one channel, is taken to span the features.
_LEAST_FEATURES = 16


class LeftAsItIs(Exception):
    """A layer cannot be frozen, for the reason given."""


def freezer_of(layer: nn.Module) -> Callable[[Any, torch.dtype], Packed] | None:
    """What freezes `layer` in place, if it is of a kind that has a kernel."""
    if isinstance(layer, Convolutions):
        return _freeze_filters
    if isinstance(layer, Recurrent | nn.RNNBase | nn.RNNCellBase):
        return _freeze_recurrent
    if isinstance(layer, nn.Linear | nn.Conv1d | nn.ConvTranspose1d):
        return _freeze_conv1d
    return _freeze_conv1d if isinstance(layer, nn.Conv2d) and _fold_of(layer) else None


def _checked_weights(layer: nn.Module, names: Sequence[str], dtype: torch.dtype) -> list[Any]:
    weights: list[Any] = [layer._parameters.get(name) for name in names]
    if any(isinstance(weight, FrozenWeight) for weight in weights):
        raise LeftAsItIs("it is frozen already")
    if any(nn.parameter.is_lazy(weight) for weight in weights):
        raise LeftAsItIs("it is lazy and has no weights yet; call it once first")
    if layer._forward_pre_hooks or any(weight is None for weight in weights):
        raise LeftAsItIs("a hook or a wrapper may set its weights; fold that in first")
    for weight in weights:
        is_plain_tensor = type(weight) is nn.Parameter and weight.layout is torch.strided
        if not is_plain_tensor or not weight.is_cpu or weight.dtype is not torch.float32:
            raise LeftAsItIs("only float32 on a CPU is frozen")
        if dtype is not torch.float32 and not weight.isfinite().all():
            raise LeftAsItIs("a weight is not finite")
    return weights


def _stand_in(layer: Any, packed: Packed, places: Mapping[str, int], shapes: Sequence[Any]) -> None:
    for (name, index), shape in zip(places.items(), shapes, strict=True):
        layer._parameters[name] = frozen_parameter(packed, index, tuple(shape))


def _freeze_conv1d(layer: Any, dtype: torch.dtype) -> Packed:
    [weight] = _checked_weights(layer, ["weight"], dtype)
    settings = None if isinstance(layer, nn.Linear) else layers.settings_of(layer)
    fold = _fold_of(layer) if isinstance(layer, nn.Conv2d) else "none"
    packed = None
    if weight.numel() and weight.dim() == 2 + len(getattr(layer, "kernel_size", ())):
        packed = pack_conv1d(weight, Layer(tuple(weight.shape), settings, str(fold)), dtype)
    if packed is None:
        raise LeftAsItIs("there is no kernel for its sizes")
    _stand_in(layer, packed, {"weight": 0}, [weight.shape])
    if "bias" in layer._parameters:
        layer.__class__ = _FASTER_CLASSES.get(type(layer), type(layer))
    return packed


def _fold_of(conv: nn.Conv2d) -> str | None:
    """Which axis is not time, if the layer looks as if it were a convolution along one."""
    height, width = conv.kernel_size
    is_same = conv.padding == "same"
    padding = (
        (height - 1, width - 1) if is_same else (0, 0) if conv.padding == "valid" else conv.padding
    )
    is_plain_axis = [not padding[axis] and conv.dilation[axis] == 1 for axis in (0, 1)]
    if (height, width) == (1, 1):
        return "both" if all(is_plain_axis) and conv.stride == (1, 1) else None
    if conv.in_channels == 1 and max(height, width) >= _LEAST_FEATURES:
        axis = int(width >= height)
    elif 1 in (height, width):
        axis = int(width == 1)
    else:
        return None
    return ("height", "width")[axis] if is_plain_axis[axis] else None


def _freeze_filters(layer: Any, dtype: torch.dtype) -> Packed:
    """Toom-Cook's method saves more than whole numbers would, so they stay float32."""
    kind = type(layer)
    if kind.weights is not Convolutions.weights or kind.biases is not Convolutions.biases:
        raise LeftAsItIs("its class computes its weights")
    if not all(is_plain(conv, nn.Conv1d, nn.Conv2d) for conv in layer.convs):
        raise LeftAsItIs("one of its convolutions has hooks, global or its own, or another forward")
    weights = [_checked_weights(conv, ["weight"], torch.float32)[0] for conv in layer.convs]
    packed = PackedFilters(weights, layer.biases, layer._conv_options()._asdict())
    hold_filters(layer, packed)
    return packed


def hold_filters(layer: Any, packed: PackedFilters) -> None:
    for index, conv in enumerate(layer.convs):
        places = {"weight": index} | (
            {} if conv.bias is None else {"bias": len(layer.convs) + index}
        )
        _stand_in(conv, packed, places, [getattr(conv, name).shape for name in places])
        guards.fix(conv, "_parameters", "_forward_hooks", "_forward_pre_hooks")
    guards.fix(layer.convs, "_modules")
    guards.fix(layer, "_modules")
    layer._packed = packed


def _freeze_recurrent(layer: Any, dtype: torch.dtype) -> Packed:
    cell = _cell_of(layer)
    if cell is None or vars(layer).get("proj_size"):
        raise LeftAsItIs("there is no kernel for its cell or its projections")
    if isinstance(layer, Recurrent) and type(layer).weights is not Recurrent.weights:
        raise LeftAsItIs("its class computes its weights")
    weights = _checked_weights(layer, weight_names(layer), dtype)
    directions = 2 if getattr(layer, "bidirectional", False) else 1
    packed = pack_stack(weights, cell, directions, bool(layer.bias), dtype)
    hold_stack(layer, packed, [weight.shape for weight in weights])
    return packed


def hold_stack(layer: Any, packed: PackedStack, shapes: Sequence[Any]) -> None:
    places = {name: index for index, name in enumerate(weight_names(layer))}
    _stand_in(layer, packed, places, shapes)
    if isinstance(layer, nn.RNNBase):
        layer._init_flat_weights()
    layer.__class__ = _FASTER_CLASSES.get(type(layer), type(layer))
    # Any other class calls torch's function, which finds its weights as they then are.
    if isinstance(layer, Recurrent) or type(layer) in _FASTER_CLASSES.values():
        guards.fix(layer, "_parameters")
        layer._packed = packed


def _cell_of(layer: Any) -> str | None:
    if isinstance(layer, Recurrent):
        return layer.cell
    if isinstance(layer, nn.GRU | nn.GRUCell):
        return cells.GRU.name
    return cells.LSTM.name if isinstance(layer, nn.LSTM | nn.LSTMCell) else None


def weight_names(layer: Any) -> list[str]:
    """In torch's order."""
    if isinstance(layer, nn.RNNCellBase):
        names: Sequence[str] = Direction._fields
    else:
        names = layer._names if isinstance(layer, Recurrent) else layer._flat_weights_names
    return [name for name in names if layer.bias or name.startswith("weight")]
