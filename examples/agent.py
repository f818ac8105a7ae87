"""An agent that steps a `GRUCell` in a Python loop, trained before and after `hf.enable()`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import hmlgsn_fast as hf

SENSES, HIDDEN, ACTIONS = 8, 64, 4


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.GRUCell(SENSES, HIDDEN)
        self.act = nn.Linear(HIDDEN, ACTIONS)

    def forward(self, observations: Tensor) -> Tensor:
        """The logits of each step's action, from observations [steps, agents, SENSES]."""
        state, logits = observations.new_zeros(observations.shape[1], HIDDEN), []
        for observation in observations:
            state = self.cell(observation, state)
            logits.append(self.act(state))
        return torch.stack(logits)


def train(episodes: int = 40) -> list[float]:
    """Learns to act on what it saw a step ago, and returns each episode's loss."""
    torch.manual_seed(0)
    model = Agent()
    optimiser, losses = torch.optim.Adam(model.parameters(), lr=0.02), []
    for _ in range(episodes):
        observations = torch.randn(10, 16, SENSES)
        wanted = observations[:-1, :, :ACTIONS].argmax(2)
        loss = functional.cross_entropy(model(observations)[1:].mT, wanted)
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
