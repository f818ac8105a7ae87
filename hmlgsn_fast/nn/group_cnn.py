"""The G-CNN: convolutions of several widths, and a max across them for each word."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.types import Device

from hmlgsn_fast._support.checks import check_choice, check_widths, checked_size, checked_widths
from hmlgsn_fast.nn.attributes import child, is_plain, parameter
from hmlgsn_fast.ops import fast_path
from hmlgsn_fast.ops.checks import check_words
from hmlgsn_fast.ops.conv_max import conv_max
from hmlgsn_fast.ops.dispatch import BACKENDS
from hmlgsn_fast.ops.lengths import Lengths, checked_lengths
from hmlgsn_fast.reference import ACTIVATIONS, max_over_widths, without_padding


class GroupCNN(nn.Module):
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
        super().__init__()
        check_choice("activation", activation, ACTIVATIONS)
        check_choice("backend", backend, BACKENDS)
        self.convs = nn.ModuleList(convs)
        self.input_size, self.groups = convs[0].in_channels, convs[0].out_channels
        self.widths = tuple(conv.kernel_size[0] for conv in convs)
        self.activation, self.backend = activation, backend

    def reset_parameters(self) -> None:
        """Draws the parameters again, as `nn.Conv1d` does."""
        for conv in child(self, "convs"):
            conv.reset_parameters()

    def to_convs(self) -> list[nn.Conv1d]:
        """The `nn.Conv1d` layers that hold this layer's parameters."""
        return list(child(self, "convs"))

    @property
    def weights(self) -> list[Tensor]:
        return [parameter(conv, "weight") for conv in child(self, "convs")]

    @property
    def biases(self) -> list[Tensor]:
        """One for each width, or none at all."""
        biases = [parameter(conv, "bias") for conv in child(self, "convs")]
        present = [bias for bias in biases if bias is not None]
        if len(present) in (0, len(biases)):
            return present
        return [present[0].new_zeros(self.groups) if bias is None else bias for bias in biases]

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        """[B, T, groups], zero in padding.

        Args:
            x: word vectors, [B, T, input_size].
            lengths: the words in each sentence. What lies beyond never reaches a result.
        """
        parameters = self._filters_and_biases()
        out = fast_path.infer(x, lengths, self.backend, self.groups, parameters, self.activation)
        return self.winners(x, lengths)[0] if out is None else out

    def _has_plain_convs(self) -> bool:
        return all(is_plain(conv, nn.Conv1d) for conv in child(self, "convs"))

    def _filters_and_biases(self) -> list[Tensor | None]:
        """None stands for any that is absent, parametrised, or of a child that must be called."""
        convs = child(self, "convs")._modules.values()
        held: list[Any] = [conv._parameters if is_plain(conv, nn.Conv1d) else {} for conv in convs]
        return [parameters.get(name) for name in ("weight", "bias") for parameters in held]

    def winners(self, x: Tensor, lengths: Lengths = None) -> tuple[Tensor, Tensor]:
        """The output, and for each of its values the index in `widths` of the one that won.

        `x` and `lengths` are as for `forward`.
        """
        check_words(x, self.input_size)
        return self._run(x, checked_lengths(lengths, x))

    def _run(self, x: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        if self._has_plain_convs():
            return conv_max(x, self.weights, self.biases, lengths, self.activation, self.backend)
        words = without_padding(x, lengths).transpose(1, 2)
        per_width = [conv(words) for conv in child(self, "convs")]
        return max_over_widths(per_width, lengths, self.activation)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}, backend={self.backend!r}"


def _check_conv(name: str, conv: nn.Conv1d, first: nn.Conv1d) -> None:
    if not isinstance(conv, nn.Conv1d):
        raise TypeError(f"{name} must be an nn.Conv1d, not {type(conv).__name__}")
    check_widths(conv.kernel_size)
    needed = {
        "in_channels": first.in_channels,
        "out_channels": first.out_channels,
        "stride": (1,),
        "dilation": (1,),
        "groups": 1,
        "padding_mode": "zeros",
    }
    for setting, value in needed.items():
        if getattr(conv, setting) != value:
            raise ValueError(
                f"{name} has {setting}={getattr(conv, setting)!r}, but needs {value!r}"
            )
    padding = (0,) if conv.padding == "valid" else conv.padding
    if padding not in ("same", (conv.kernel_size[0] // 2,)):
        raise ValueError(f"{name} has padding={conv.padding!r}, but needs padding='same'")
