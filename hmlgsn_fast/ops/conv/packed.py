"""The weights of a frozen convolution of several widths."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.conv.call import Filters, Options
from hmlgsn_fast.ops.packed import Packed


def as_conv1d(weight: Tensor) -> Tensor:
    """[filters, features, width], also from the weight of a text CNN's `nn.Conv2d`."""
    return weight.squeeze(1).transpose(1, 2) if weight.dim() == 4 else weight


class PackedFilters(Packed):
    """They stay float32. `plain` has the weights, then the biases."""

    def __init__(
        self, weights: Sequence[Tensor], biases: Sequence[Tensor], options: dict[str, str]
    ) -> None:
        self._weights = [weight.detach().clone() for weight in weights]
        self._biases = [bias.detach().clone() for bias in biases]
        self.filters = Filters(self, (), Options(**options), "cpu")  # for every call
        plain = Filters(list(map(as_conv1d, self._weights)), self._biases, self.filters.options)
        self.native = cpu.native().freeze_conv(plain)

    def _unpacked(self) -> list[Tensor]:
        return [tensor.contiguous().clone() for tensor in (*self._weights, *self._biases)]

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedFilters, (self._weights, self._biases, self.filters.options._asdict())
