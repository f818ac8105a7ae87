"""A GRU language model that carries its state, trained before and after `hf.accelerate`."""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import hmlgsn_fast as hf

BYTES, STREAMS, WINDOW = 256, 4, 24


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(BYTES, 32)
        self.gru = nn.GRU(32, 64)
        self.predict = nn.Linear(64, BYTES)

    def forward(self, ids: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        states, state = self.gru(self.embedding(ids), state)
        return self.predict(states), state


def train(model: LanguageModel, epochs: int = 8) -> list[float]:
    """Learns the next byte of corpus.txt, a window at a time, and returns each step's loss."""
    text = torch.tensor(list(Path(__file__).with_name("corpus.txt").read_bytes()))
    streams = text[: len(text) // STREAMS * STREAMS].view(STREAMS, -1).T  # time first
    optimiser, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
    for _ in range(epochs):
        state = None
        for ids, targets in zip(streams[:-1].split(WINDOW), streams[1:].split(WINDOW), strict=True):
            logits, state = model(ids, state)
            loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            state = state.detach()  # the next window starts from it, but backward stops there
            losses.append(loss.item())
    return losses


if __name__ == "__main__":
    torch.manual_seed(0)
    plain = LanguageModel()
    fast = hf.accelerate(copy.deepcopy(plain))  # the swap
    before, after = train(plain), train(fast)
    print(
        f"loss {before[0]:.4f}, then {before[-1]:.4f} in torch and {after[-1]:.4f} after the swap"
    )
