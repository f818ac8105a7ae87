"""A last adjustment of the bundled model's output map. Both factors were chosen on dev."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch

from hmlgsn_fast.data import Pair
from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.training.trainer import calibrated

# The learnt map of the mean word vector suits the training text; the identity suits other text.
LEARNT_SHARE = 0.7
# Word order and negation are all in the GRU's part.
GRU_GAIN = 1.15


@torch.no_grad()
def balanced(parts: ModelParts, dev: Sequence[Pair]) -> ModelParts:
    network = copy.deepcopy(parts.network)
    assert network.output is not None
    width = network.output_size
    of_states, of_words = network.output.weight[:, :-width], network.output.weight[:, -width:]
    of_states.mul_(GRU_GAIN)
    of_words.lerp_(torch.eye(width) * of_words.norm() / width**0.5, 1 - LEARNT_SHARE)
    history = {**parts.history, "balance": {"learnt_share": LEARNT_SHARE, "gru_gain": GRU_GAIN}}
    return calibrated(replace(parts, network=network, history=history), dev)
