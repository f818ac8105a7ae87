"""The G-CNN: convolutions of several widths, and a max across them for each word."""

from collections.abc import Iterable, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.types import Device

from hmlgsn_fast._support.checks import check_widths, checked_size, checked_widths
from hmlgsn_fast.nn.attributes import as_fx_node, child
from hmlgsn_fast.nn.convolutions import Convolutions, check_settings
from hmlgsn_fast.ops.lengths import Lengths


class GroupCNN(Convolutions):
    """`multi_width_conv_max` with parameters: [B, T, input_size] to [B, T, groups].

    The parameters live in `convs`, one `nn.Conv1d` for each width.

    Args:
        input_size: the features of a word.
        groups: the output channels. Each has one filter of every width.
        widths: the words in a window: one to eight odd numbers.
        backend: "auto", "cpu", "cuda", "triton" or "reference".
        activation: "tanh", "relu" or "identity".
        bias: whether the convolutions have biases.
        device: where the parameters are made.
        dtype: their type.
    """

    def __init__(
        self,
        input_size: int,
        groups: int = 16,
        widths: Sequence[int] = (3, 5, 7),
        backend: str = "auto",
        *,
        activation: str = "tanh",
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        sizes = checked_size("input_size", input_size), checked_size("groups", groups)
        convs = [
            nn.Conv1d(*sizes, k, padding="same", bias=bias, device=device, dtype=dtype)
            for k in checked_widths(widths)
        ]
        self._init_from(convs, activation, backend)

    @classmethod
    def from_convs(
        cls, convs: Iterable[nn.Conv1d], *, activation: str = "tanh", backend: str = "auto"
    ) -> Self:
        """A layer that shares the parameters of `convs`, so their optimiser goes on working.

        Args:
            convs: `nn.Conv1d` layers of odd widths and equal channels, which keep the length.
            activation: "tanh", "relu" or "identity".
            backend: as for the constructor.
        """
        convs = list(convs)
        for index, conv in enumerate(convs):
            _check_conv(f"convs[{index}]", conv, convs[0])
        check_widths([conv.kernel_size[0] for conv in convs])
        layer = cls.__new__(cls)
        layer._init_from(convs, activation, backend)
        return layer

    def _init_from(self, convs: list[nn.Conv1d], activation: str, backend: str) -> None:
        self._hold_convs(convs, activation, backend)
        self.input_size, self.groups = convs[0].in_channels, convs[0].out_channels

    def to_convs(self) -> list[nn.Conv1d]:
        """The `nn.Conv1d` layers that hold this layer's parameters."""
        return list(child(self, "convs"))

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        """[B, T, groups], zero in padding.

        Args:
            x: word vectors, [B, T, input_size].
            lengths: the words in each sentence. What lies beyond never reaches a result.
        """
        if isinstance(x, Proxy):
            return as_fx_node(self, "forward", x, lengths)
        return self._convolve(x, lengths, False)[0]

    def winners(self, x: Tensor, lengths: Lengths = None) -> tuple[Tensor, Tensor]:
        """The output, and for each of its values the index in `widths` of the one that won.

        `x` and `lengths` are as for `forward`.
        """
        return self._convolve(x, lengths, True)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}, backend={self.backend!r}{self._frozen_repr()}"


def _check_conv(name: str, conv: nn.Conv1d, first: nn.Conv1d) -> None:
    if not isinstance(conv, nn.Conv1d):
        raise TypeError(f"{name} must be an nn.Conv1d, not {type(conv).__name__}")
    check_widths(conv.kernel_size)
    check_settings(name, conv, in_channels=first.in_channels, out_channels=first.out_channels)
    padding = (0,) if conv.padding == "valid" else conv.padding
    if padding not in ("same", (conv.kernel_size[0] // 2,)):
        raise ValueError(f"{name} has padding={conv.padding!r}, but needs padding='same'")
