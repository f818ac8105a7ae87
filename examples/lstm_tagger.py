"""A packed two-layer Bi-LSTM tagger, trained in plain torch, and again after `hf.accelerate`."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import hmlgsn_fast as hf

VOCABULARY, TAGS, NO_TAG = 20, 4, -100


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 32)
        self.lstm = nn.LSTM(32, 48, num_layers=2, bidirectional=True, batch_first=True)
        self.tag = nn.Linear(2 * 48, TAGS)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        words = pack_padded_sequence(self.embedding(ids), lengths, True, enforce_sorted=False)
        states, _ = self.lstm(words)
        return self.tag(pad_packed_sequence(states, True, total_length=ids.shape[1])[0])


def train(model: Tagger, steps: int = 40) -> list[float]:
    """Learns to tag each word by the one before it, and returns each step's loss."""
    torch.manual_seed(1)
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
    torch.manual_seed(0)
    plain = Tagger()
    fast = hf.accelerate(copy.deepcopy(plain))  # the swap
    before, after = train(plain), train(fast)
    print(
        f"loss {before[0]:.4f}, then {before[-1]:.4f} in torch and {after[-1]:.4f} after the swap"
    )
