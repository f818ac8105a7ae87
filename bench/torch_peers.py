"""The layer's fastest form in plain torch. The usual forms are in `diagnostics.peers`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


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
        return (sums[0] if len(sums) == 1 else torch.stack(sums).amax(0)).tanh()
