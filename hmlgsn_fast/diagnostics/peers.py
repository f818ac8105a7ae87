"""The layers as a PyTorch user would write them. Padding must hold zeros."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Convs(nn.Module):
    """`GroupCNN`: an `nn.Conv1d` for each width, with one tanh after the max."""

    def __init__(self, convs: Sequence[nn.Module]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convs)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        sums = self.sums(x)
        return (sums[0] if len(sums) == 1 else torch.stack(sums).amax(0)).tanh().transpose(1, 2)

    def sums(self, x: Tensor) -> list[Tensor]:
        words = x.transpose(1, 2).contiguous()
        return [conv(words) for conv in self.convs]

    def gaps(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """For each output, how far its winner is ahead. Where that is tiny, rounding decides."""
        sums = self.sums(x)
        return _gap(torch.stack([*sums, sums[0] - 1]), dim=0).mT


class ShiftedAdds(nn.Module):
    """`GroupCNN`: one product for all taps, then shifted adds. Its weights are joined once."""

    def __init__(self, convs: Sequence[nn.Conv1d]) -> None:
        super().__init__()
        self.widths, self.groups = [conv.kernel_size[0] for conv in convs], convs[0].out_channels
        taps = [conv.weight.detach().permute(1, 2, 0).flatten(1) for conv in convs]
        self.weight = nn.Parameter(torch.cat(taps, dim=1))
        self.biases = nn.Parameter(torch.stack([conv.bias.detach() for conv in convs]))  # type: ignore[union-attr]

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        reach, positions = max(self.widths) // 2, x.shape[1]
        taps = iter(functional.pad(x @ self.weight, (0, 0, reach, reach)).split(self.groups, dim=2))
        sums = []
        for width, total in zip(self.widths, self.biases, strict=True):
            for start in range(reach - width // 2, reach + width // 2 + 1):
                total = total + next(taps)[:, start : start + positions]
            sums.append(total)
        return (sums[0] if len(sums) == 1 else torch.stack(sums).amax(0)).tanh()

    def by_width(self, results: list[Tensor]) -> list[Tensor]:
        """With the gradients of its two parameters, which come last, laid out as `Convs` has."""
        *others, joined, biases = results
        weights = joined.unflatten(1, (-1, self.groups)).permute(2, 0, 1).split(self.widths, 2)
        return [*others, *chain(*zip(weights, biases, strict=True))]


class TextCNN(Convs):
    """`ConvBank`, with one ReLU at the end."""

    def __init__(self, convs: Sequence[nn.Module], padding: str, pool: str | None) -> None:
        super().__init__(convs)
        self.pool = pool
        self.spans: list[Any] = [conv.kernel_size[0] if padding == "valid" else 1 for conv in convs]  # type: ignore[index]

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        windows = self.windows(x, lengths)
        if self.pool is None:
            return _side_by_side(windows, x.shape[1]).relu().transpose(1, 2)
        # amax is the faster forward, and max the faster backward.
        tops = [each.max(2).values if each.requires_grad else each.amax(2) for each in windows]
        return torch.cat(tops, dim=1).relu()

    def gaps(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The ReLU's zero counts as a rival."""
        windows = self.windows(x, lengths)
        if self.pool is None:
            return _side_by_side(windows, x.shape[1]).abs().mT
        return torch.cat([_gap(functional.pad(each, (0, 1)), dim=2) for each in windows], dim=1)

    def windows(self, x: Tensor, lengths: Tensor | None) -> list[Tensor]:
        """[B, filters, windows] for each width, with -inf past each sentence's last window."""
        if (room := max(self.spans) - x.shape[1]) > 0:
            lengths = torch.full(x.shape[:1], x.shape[1]) if lengths is None else lengths
            x = functional.pad(x, (0, 0, 0, room))
        sums = self.sums(x)
        if lengths is None:
            return sums
        ends, places = (
            lengths.to(x.device)[:, None, None],
            torch.arange(x.shape[1], device=x.device),
        )
        return [
            each.masked_fill(places[: each.shape[2]] > (ends - span).clamp(min=0), -torch.inf)
            for each, span in zip(sums, self.spans, strict=True)
        ]


class PaddedRNN(nn.Module):
    """`BiGRU`: packs where lengths differ, and pads the states again."""

    def __init__(self, rnn: nn.RNNBase) -> None:
        super().__init__()
        self.rnn = rnn

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if lengths is None:
            return self.rnn(x)
        states, final = self.rnn(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return pad_packed_sequence(states, True)[0], final


class Encoder(nn.Module):
    """`HMLGSN.encode`: `Convs` or the like, then a bidirectional `nn.GRU` or `nn.LSTM`."""

    def __init__(self, convs: nn.Module, rnn: nn.RNNBase) -> None:
        super().__init__()
        self.convs, self.rnn = convs, rnn

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        words = torch.cat([x, self.convs(x)], dim=2)
        if lengths is None:
            _, final = self.rnn(words)
        else:
            _, final = self.rnn(pack_padded_sequence(words, lengths, True, enforce_sorted=False))
        hidden = final[0] if isinstance(final, tuple) else final
        return torch.cat([hidden[1], hidden[0]], dim=1)


def _gap(values: Tensor, dim: int) -> Tensor:
    first, second = values.topk(2, dim).values.unbind(dim)
    return first - second


def _side_by_side(windows: list[Tensor], positions: int) -> Tensor:
    rooms = ((each, int(positions - each.shape[2])) for each in windows)
    return torch.cat([functional.pad(each, (0, room)) if room else each for each, room in rooms], 1)
