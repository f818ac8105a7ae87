"""The same model as a PyTorch user would write it. Padding must hold zeros."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence


class Convs(nn.Module):
    """Three `nn.Conv1d`, with one tanh after the max."""

    def __init__(self, convs: Sequence[nn.Conv1d]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convs)

    def forward(self, x: Tensor) -> Tensor:
        words = x.transpose(1, 2).contiguous()
        return torch.stack([conv(words) for conv in self.convs]).amax(0).tanh().transpose(1, 2)


class ShiftedAdds(nn.Module):
    """One matrix product for all taps, then shifted adds. Its weights are joined once."""

    def __init__(self, convs: Sequence[nn.Conv1d]) -> None:
        super().__init__()
        self.widths, self.groups = [conv.kernel_size[0] for conv in convs], convs[0].out_channels
        taps = [conv.weight.detach().permute(1, 2, 0).flatten(1) for conv in convs]
        self.weight = nn.Parameter(torch.cat(taps, dim=1))
        self.biases = nn.Parameter(torch.stack([conv.bias.detach() for conv in convs]))  # type: ignore[union-attr]

    def forward(self, x: Tensor) -> Tensor:
        reach, positions = max(self.widths) // 2, x.shape[1]
        taps = iter(functional.pad(x @ self.weight, (0, 0, reach, reach)).split(self.groups, dim=2))
        sums = []
        for width, total in zip(self.widths, self.biases, strict=True):
            for start in range(reach - width // 2, reach + width // 2 + 1):
                total = total + next(taps)[:, start : start + positions]
            sums.append(total)
        return torch.stack(sums).amax(0).tanh()


class Encoder(nn.Module):
    """`nn.Conv1d` layers and a packed `nn.GRU`."""

    def __init__(self, convs: Sequence[nn.Conv1d], gru: nn.GRU) -> None:
        super().__init__()
        self.convs, self.gru = Convs(convs), gru

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        words = torch.cat([x, self.convs(x)], dim=2)
        _, final = self.gru(pack_padded_sequence(words, lengths, True, enforce_sorted=False))
        return torch.cat([final[1], final[0]], dim=1)
