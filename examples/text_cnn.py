"""Kim's text CNN, trained in plain torch, and again with its convolutions in `hf.ConvBank`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import hmlgsn_fast as hf

VOCABULARY = 50


class TextCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 64)
        self.convs = nn.ModuleList(nn.Conv2d(1, 32, (width, 64)) for width in (3, 4, 5))
        self.classify = nn.Linear(3 * 32, 2)

    def features(self, words: Tensor) -> Tensor:
        maps = [conv(words.unsqueeze(1)).squeeze(3).relu() for conv in self.convs]
        return torch.cat([functional.max_pool1d(m, m.shape[2]).squeeze(2) for m in maps], dim=1)

    def forward(self, ids: Tensor) -> Tensor:
        return self.classify(self.features(self.embedding(ids)))


class FastTextCNN(TextCNN):
    """The swap: one layer takes the convolutions, and does the work of `features`."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = hf.ConvBank.from_convs(self.convs, activation="relu", pool="words")

    def features(self, words: Tensor) -> Tensor:
        return self.convs(words)


def train(kind: type[TextCNN], steps: int = 40) -> list[float]:
    """Learns whether a sentence holds word 0, and returns each step's loss."""
    torch.manual_seed(0)
    model, losses = kind(), []
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(steps):
        ids = torch.randint(VOCABULARY, (32, 30))
        loss = functional.cross_entropy(model(ids), (ids == 0).any(1).long())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    before, after = train(TextCNN), train(FastTextCNN)
    print(
        f"loss {before[0]:.4f}, then {before[-1]:.4f} in torch and {after[-1]:.4f} after the swap"
    )
