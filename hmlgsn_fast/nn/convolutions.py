"""What `GroupCNN` and `ConvBank` share: one torch convolution for each width."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from hmlgsn_fast import reference
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.nn.attributes import Freezable, is_plain, parameter
from hmlgsn_fast.ops.checks import check_words
from hmlgsn_fast.ops.conv.call import Filters, Options
from hmlgsn_fast.ops.conv.packed import as_conv1d
from hmlgsn_fast.ops.conv.run import convolve
from hmlgsn_fast.ops.dispatch import BACKENDS
from hmlgsn_fast.ops.lengths import Lengths, checked_lengths

_KINDS = (nn.Conv1d, nn.Conv2d)


class Convolutions(Freezable):
    input_size: int

    def _hold_convs(self, convs: Sequence[Any], activation: str, backend: str) -> None:
        nn.Module.__init__(self)
        check_choice("activation", activation, reference.ACTIVATIONS)
        check_choice("backend", backend, BACKENDS)
        self.convs = nn.ModuleList(convs)
        self.widths = tuple(conv.kernel_size[0] for conv in convs)
        self.activation, self.backend = activation, backend

    def reset_parameters(self) -> None:
        """Draws the parameters again, as torch's convolutions do."""
        conv: Any
        for conv in self.convs:
            conv.reset_parameters()

    @property
    def weights(self) -> list[Tensor]:
        """[filters, input_size, width] for each width."""
        return [as_conv1d(parameter(conv, "weight")) for conv in self.convs]

    @property
    def biases(self) -> list[Tensor]:
        """One for each width, or none at all."""
        convs: Any = self.convs
        biases = [parameter(conv, "bias") for conv in convs]
        present = [bias for bias in biases if bias is not None]
        if len(present) in (0, len(biases)):
            return present
        return [
            present[0].new_zeros(conv.out_channels) if bias is None else bias
            for conv, bias in zip(convs, biases, strict=True)
        ]

    def _conv_options(self) -> Options:
        return Options(self.activation)

    def _kernel_filters(self) -> Filters | None:
        """None if a child must be called."""
        if (packed := self._packed) is not None:
            return packed.filters
        children: Any = self._modules["convs"]
        kind, weights, biases = type(self), [], []
        registered = kind.weights is Convolutions.weights and kind.biases is Convolutions.biases
        for conv in children._modules.values():
            if not is_plain(conv, *_KINDS):
                return None
            held = conv._parameters
            weights.append(weight := held.get("weight"))
            biases.append(bias := held.get("bias"))
            registered &= type(conv) is _KINDS[0] and weight is not None and bias is not None
        if not registered:
            weights, biases = self.weights, self.biases
        return Filters(weights, biases, self._conv_options(), self.backend)

    def _convolve(self, x: Tensor, lengths: Lengths, need_winner: bool) -> tuple[Tensor, Any]:
        check_words(x, self.input_size)
        if filters := self._kernel_filters():
            return convolve(filters, x, lengths, need_winner)
        lengths, options = checked_lengths(lengths, x), self._conv_options()
        convs = [partial(_call, conv) for conv in self.convs]
        if options.pool != "widths":
            return reference.conv_bank(x, convs, self.widths, lengths, *options)
        words = reference.without_padding(x, lengths).transpose(1, 2)
        return reference.max_over_widths([conv(words) for conv in convs], lengths, self.activation)


def _call(conv: Any, words: Tensor) -> Tensor:
    if not isinstance(conv, nn.Conv2d):
        return conv(words)
    return conv(words.transpose(1, 2).unsqueeze(1)).squeeze(3)


def check_settings(name: str, conv: nn.Module, **needed: Any) -> None:
    """Those given, and no stride, dilation, groups or padding but zeros."""
    ones = (1,) * len(conv.kernel_size)  # type: ignore[arg-type]
    needed |= {"stride": ones, "dilation": ones, "groups": 1, "padding_mode": "zeros"}
    for setting, value in needed.items():
        if getattr(conv, setting) != value:
            raise ValueError(
                f"{name} has {setting}={getattr(conv, setting)!r}, but needs {value!r}"
            )
