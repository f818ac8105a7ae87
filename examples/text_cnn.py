"""Kim's text CNN, trained in plain torch, under `hf.enable()`, and with `hf.ConvBank`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import hmlgsn_fast as hf

VOCABULARY, WIDTHS = 50, (3, 4, 5)


class TextCNN(nn.Module):
    def __init__(self, vocabulary: int, features: int, filters: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, features)
        self.convs = nn.ModuleList(nn.Conv2d(1, filters, (width, features)) for width in WIDTHS)
        self.classify = nn.Linear(len(WIDTHS) * filters, 2)

    def features(self, words: Tensor) -> Tensor:
        maps = [conv(words.unsqueeze(1)).squeeze(3).relu() for conv in self.convs]
        return torch.cat([functional.max_pool1d(m, m.shape[2]).squeeze(2) for m in maps], dim=1)

    def forward(self, ids: Tensor) -> Tensor:
        return self.classify(self.features(self.embedding(ids)))


class TextCNN1d(TextCNN):
    """The other way that people write it."""

    def __init__(self, vocabulary: int, features: int, filters: int) -> None:
        super().__init__(vocabulary, features, filters)
        self.convs = nn.ModuleList(nn.Conv1d(features, filters, width) for width in WIDTHS)

    def features(self, words: Tensor) -> Tensor:
        maps = [conv(words.transpose(1, 2)).relu() for conv in self.convs]
        return torch.cat([functional.max_pool1d(m, m.shape[2]).squeeze(2) for m in maps], dim=1)


class FusedTextCNN(TextCNN):
    """An edit that gains more: one layer takes the convolutions, the ReLU and the max."""

    def __init__(self, vocabulary: int, features: int, filters: int) -> None:
        super().__init__(vocabulary, features, filters)
        self.bank = hf.ConvBank.from_convs(self.convs, activation="relu", pool="words")

    def features(self, words: Tensor) -> Tensor:
        return self.bank(words)


def train(kind: type[TextCNN] = TextCNN, steps: int = 40) -> list[float]:
    """Learns whether a sentence holds word 0, and returns each step's loss."""
    torch.manual_seed(0)
    model, losses = kind(VOCABULARY, 64, 32), []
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
    before = train()
    with hf.enable():
        after = train()
    print(f"loss {before[0]:.4f}, then {before[-1]:.4f} in torch and {after[-1]:.4f} when enabled")
    fused = train(FusedTextCNN)
    print(f"{fused[-1]:.4f} with hf.ConvBank")
