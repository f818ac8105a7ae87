"""An LSTM language model that carries its state, trained before and after `hf.enable()`."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import hmlgsn_fast as hf

BYTES, STREAMS, WINDOW = 256, 4, 24


State = tuple[Tensor, Tensor]


class LanguageModel(nn.Module):
    def __init__(self, vocabulary: int, features: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, features)
        self.lstm = nn.LSTM(features, hidden, layers)
        self.predict = nn.Linear(hidden, vocabulary)

    def forward(self, ids: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        states, final = self.lstm(self.embedding(ids), state)
        return self.predict(states), final


def train(epochs: int = 10) -> list[float]:
    """Learns the next byte of corpus.txt, a window at a time, and returns each step's loss."""
    torch.manual_seed(0)
    model = LanguageModel(BYTES, 32, 64, 1)
    text = torch.tensor(list(Path(__file__).with_name("corpus.txt").read_bytes()))
    streams = text[: len(text) // STREAMS * STREAMS].view(STREAMS, -1).T  # time first
    optimiser, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
    for _ in range(epochs):
        state = None
        for ids, targets in zip(streams[:-1].split(WINDOW), streams[1:].split(WINDOW), strict=True):
            logits, (h, c) = model(ids, state)
            loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            state = h.detach(), c.detach()  # the next window starts here, but backward stops there
            losses.append(loss.item())
    return losses


if __name__ == "__main__":
    before = train()
    with hf.enable():
        after = train()
    print(f"loss {before[0]:.4f}, then {before[-1]:.4f} in torch and {after[-1]:.4f} when enabled")
