"""A packed two-layer Bi-LSTM tagger, trained in plain torch, and again under `hf.enable()`."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import hmlgsn_fast as hf

VOCABULARY, TAGS, NO_TAG = 20, 4, -100


class OrthogonalLSTM(nn.LSTM):
    """A subclass, as many projects have. `hf.accelerate` would leave it alone."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for name, parameter in self.named_parameters():
            if name.startswith("weight_hh"):
                nn.init.orthogonal_(parameter)


class Tagger(nn.Module):
    def __init__(self, vocabulary: int, features: int, hidden: int, tags: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, features)
        self.lstm = OrthogonalLSTM(features, hidden, 2, bidirectional=True, batch_first=True)
        self.tag = nn.Linear(2 * hidden, tags)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        words = pack_padded_sequence(self.embedding(ids), lengths, True, enforce_sorted=False)
        states, _ = self.lstm(words)
        return self.tag(pad_packed_sequence(states, True, total_length=ids.shape[1])[0])


def train(steps: int = 40) -> list[float]:
    """Learns to tag each word by the one before it, and returns each step's loss."""
    torch.manual_seed(1)
    model = Tagger(VOCABULARY, 32, 48, TAGS)
    optimiser, losses = torch.optim.Adam(model.parameters(), lr=0.005), []
    for _ in range(steps):
        ids, lengths = torch.randint(VOCABULARY, (16, 12)), torch.randint(1, 13, (16,))
        tags = functional.pad(ids[:, :-1] % TAGS, (1, 0))
        tags[torch.arange(12) >= lengths[:, None]] = NO_TAG
        loss = functional.cross_entropy(model(ids, lengths).mT, tags, ignore_index=NO_TAG)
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
