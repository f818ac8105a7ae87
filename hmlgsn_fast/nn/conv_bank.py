"""The classic text CNN: convolutions of several widths, side by side."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.types import Device

from hmlgsn_fast._support.checks import check_choice, checked_size, checked_widths
from hmlgsn_fast.nn.attributes import as_fx_node
from hmlgsn_fast.nn.convolutions import Convolutions, check_settings
from hmlgsn_fast.ops.conv.call import PADDINGS, Options
from hmlgsn_fast.ops.lengths import Lengths

Conv = nn.Conv1d | nn.Conv2d


class ConvBank(Convolutions):
    """Convolutions of several widths over words, side by side, and a max over the words.

    The parameters live in `convs`, one torch convolution for each width.

    Args:
        input_size: the features of a word.
        filters: the output channels of each width.
        widths: the words in a window, odd or even.
        padding: "valid" or "same", as in `nn.Conv1d`. Under "valid", a sentence shorter than a
            width is padded with zeros to it.
        activation: "relu", "tanh" or "identity".
        pool: "words" for the max over each sentence's windows, or None for every window.
        bias: whether the convolutions have biases.
        backend: "auto" or "reference", or one of `available_backends()`. A GPU runs plain torch.
        device: where the parameters are made.
        dtype: their type.
    """

    def __init__(
        self,
        input_size: int,
        filters: int = 100,
        widths: Sequence[int] = (3, 4, 5),
        *,
        padding: str = "valid",
        activation: str = "relu",
        pool: str | None = "words",
        bias: bool = True,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        sizes = checked_size("input_size", input_size), checked_size("filters", filters)
        check_choice("padding", padding, PADDINGS)
        convs = [
            nn.Conv1d(*sizes, k, padding=padding, bias=bias, device=device, dtype=dtype)
            for k in checked_widths(widths, compete=False)
        ]
        self._init_from(convs, padding, activation, pool, backend)

    @classmethod
    def from_convs(
        cls,
        convs: Iterable[Any],
        *,
        activation: str = "relu",
        pool: str | None = "words",
        backend: str = "auto",
    ) -> Self:
        """A layer that shares the parameters of `convs`, so their optimiser goes on working.

        Args:
            convs: `nn.Conv1d(D, F, k)` or `nn.Conv2d(1, F, (k, D))` layers. Their F may differ.
                All must pad alike: not at all, or so as to keep the length.
            activation: "relu", "tanh" or "identity".
            pool: "words" for the max over each sentence's windows, or None for every window.
            backend: as for the constructor.
        """
        if not isinstance(convs, Iterable):
            raise TypeError(f"convs must be a list of convolutions, not {type(convs).__name__}")
        convs, paddings = list(convs), PADDINGS
        for index, conv in enumerate(convs):
            _check_conv(f"convs[{index}]", conv, convs[0])
            paddings = _shared_paddings(f"convs[{index}]", conv, paddings)
        layer = cls.__new__(cls)
        layer._init_from(convs, paddings[0], activation, pool, backend)
        return layer

    def _init_from(
        self, convs: Sequence[Conv], padding: str, activation: str, pool: str | None, backend: str
    ) -> None:
        if not convs:
            raise ValueError("there are no widths; give at least one")
        if pool not in ("words", None):
            raise ValueError(f"pool is {pool!r}; choose 'words' or None")
        self._hold_convs(convs, activation, backend)
        self.input_size, self.padding, self.pool = _features(convs[0]), padding, pool

    def _conv_options(self) -> Options:
        return Options(self.activation, self.pool or "nothing", self.padding)

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        """[B, all filters]; with `pool=None`, [B, T, all filters], zero where no window is.

        Args:
            x: word vectors, [B, T, input_size].
            lengths: the words in each sentence. What lies beyond never reaches a result, and an
                empty sentence gives zeros.
        """
        if isinstance(x, Proxy):
            return as_fx_node(self, "forward", x, lengths)
        return self._convolve(x, lengths, False)[0]

    def extra_repr(self) -> str:
        names = ("padding", "activation", "pool", "backend")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names) + self._frozen_repr()


def _features(conv: Conv) -> int:
    return conv.kernel_size[1] if isinstance(conv, nn.Conv2d) else conv.in_channels


def _check_conv(name: str, conv: Conv, first: Conv) -> None:
    kind = type(conv)
    if not isinstance(conv, Conv):
        raise TypeError(f"{name} must be an nn.Conv1d or an nn.Conv2d, not {kind.__name__}")
    base = nn.Conv2d if isinstance(conv, nn.Conv2d) else nn.Conv1d
    if kind.forward is not base.forward or kind._conv_forward is not base._conv_forward:
        raise TypeError(
            f"{name} is a {kind.__name__}, which has its own forward; "
            f"only nn.{base.__name__}'s can be fused"
        )
    if any(map(nn.parameter.is_lazy, conv.parameters())):
        raise ValueError(f"{name} is lazy and has no weights yet; call it once first")
    check_settings(name, conv, **({"in_channels": 1} if base is nn.Conv2d else {}))
    if _features(conv) != _features(first):
        raise ValueError(
            f"{name} takes {_features(conv)} features, but convs[0] takes {_features(first)}"
        )


def _shared_paddings(name: str, conv: Conv, allowed: tuple[str, ...]) -> tuple[str, ...]:
    """Those of `allowed` that `conv` applies. With a width of one, it applies both."""
    sizes = conv.kernel_size
    if isinstance(conv.padding, str):
        totals = [size - 1 if conv.padding == "same" else 0 for size in sizes]
    else:
        totals = [2 * each_side for each_side in conv.padding]
    needed = {"valid": 0, "same": sizes[0] - 1}
    own = [padding for padding in PADDINGS if totals[0] == needed[padding]]
    if not own or any(totals[1:]):
        raise ValueError(
            f"{name} has padding={conv.padding!r}, but must pad only the words: "
            "not at all, or so as to keep their number"
        )
    if not (shared := tuple(padding for padding in allowed if padding in own)):
        raise ValueError(
            f"{name} has {own[0]!r} padding, but those before it have {allowed[0]!r}; "
            "use one ConvBank for each"
        )
    return shared
