"""The weights of a frozen linear layer or convolution, as [filters, taps, channels]."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.conv1d.call import Layer, Settings
from hmlgsn_fast.ops.packed import Matrix, Packed, balance_of, precision_of, quantised

_SCALED_CHANNELS = 512  # kScaledChannels in csrc/cpu/api.h


class PackedConv1d(Packed):
    """`plain` has the weight. Once that is changed `native` is None, and torch's code runs."""

    def __init__(self, layer: dict[str, Any], matrix: dict[str, Any]) -> None:
        """Each has the fields of its record."""
        settings = layer["settings"] and Settings(**layer["settings"])
        self.layer, stored = Layer(**layer)._replace(settings=settings), Matrix(**matrix)
        self._packed = cpu.native().freeze_conv1d(self.layer, stored, stored.values.float())
        self.native, self._dtype = self._packed, stored.values.dtype
        self._without_values = stored._replace(values=None)  # the packed ones are the only copy
        self.precision = precision_of(self._dtype)

    def _matrix(self) -> Matrix:
        values = self._packed.unpack(torch.empty(1, dtype=torch.float32, device="cpu"))
        return self._without_values._replace(values=values.to(self._dtype))

    def _unpacked(self) -> list[Tensor]:
        weight = torch.empty(self.layer.shape, dtype=torch.float32, device="cpu")
        target = _by_tap(weight, self.layer)
        rows = self._matrix().weights().view(*target.shape[:3], -1)
        target.copy_(rows[..., : target[0, 0, 0].numel()].reshape(target.shape))
        return [weight]

    def before_change(self) -> None:
        """Some layers mask or constrain their weights on every call."""
        self.plain  # noqa: B018 (it is read while there is something to read it from)
        self.native = self._packed = None

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedConv1d, (_fields(self.layer), self._matrix()._asdict())


def pack_conv1d(weight: Tensor, layer: Layer, dtype: torch.dtype) -> PackedConv1d | None:
    """In `dtype`, if that is faster than float32. None if the kernels do not cover the layer."""
    by_group = _by_tap(weight.detach(), layer)
    rows = by_group.flatten(0, 1).flatten(2)
    if dtype is torch.float32 or len(by_group) > 1 or not gains_from_integers(rows.shape, layer):
        matrix = Matrix(rows.flatten(1))
    else:
        rows = functional.pad(rows, (0, rows.shape[2] % 2))  # they are multiplied in pairs
        matrix = quantised(rows, dtype, balance_of(rows), _SCALED_CHANNELS)
    packed = PackedConv1d(_fields(layer), matrix._asdict())
    return packed if packed.native is not None else None


def gains_from_integers(shape: tuple[int, ...], layer: Layer) -> bool:
    """Whether they save more time than it takes to round the inputs."""
    filters, taps, channels = shape
    stride = 1 if layer.settings is None or _is_transposed(layer) else max(layer.settings.stride)
    return channels >= 16 and filters * taps >= 64 * stride


def _fields(layer: Layer) -> dict[str, Any]:
    return layer._replace(settings=layer.settings and layer.settings._asdict())._asdict()  # type: ignore[arg-type]


def _is_transposed(layer: Layer) -> bool:
    return layer.settings is not None and layer.settings.output_padding is not None


def _by_tap(weight: Tensor, layer: Layer) -> Tensor:
    """A view of torch's weight: [groups, filters, taps, channels], then any folded axis."""
    if layer.settings is None:
        return weight[None, :, None]
    by_group = weight.unflatten(0, (layer.settings.groups, -1))
    if _is_transposed(layer):
        return by_group.permute(0, 2, 3, 1)
    return by_group.movedim(4 if layer.fold == "height" else 3, 2)
