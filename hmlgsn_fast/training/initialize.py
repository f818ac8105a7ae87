"""The model that a run begins with: a fresh one as its recipe describes, or a saved one."""

import copy
import hashlib
import warnings

import torch

from hmlgsn_fast.inference.model import ModelParts
from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.text.vectors import WordVectors
from hmlgsn_fast.training.recipe import Initial, Recipe


def fresh(recipe: Recipe, vectors: WordVectors | None) -> ModelParts:
    """Draws on torch's global generator."""
    mean_norm = recipe.vectors.mean_norm or None
    if vectors is not None:
        lexicon = Lexicon.from_vectors(vectors, stem=recipe.vectors.stem, mean_norm=mean_norm)
    else:
        if recipe.vectors.stem:
            warnings.warn(
                "training without the recipe's stemming, which needs word vectors (--vectors): "
                "the default table holds pieces of words",
                stacklevel=3,
            )
        lexicon = Lexicon.default(mean_norm=mean_norm)
    network = HMLGSN(lexicon.dim, **(recipe.network or {}))
    if recipe.initial.weight_std:
        _initialise(network, recipe.initial)
    return ModelParts(network, lexicon)


def continued(start: ModelParts) -> ModelParts:
    """A copy to train, which leaves the caller's weights as they are."""
    network = copy.deepcopy(start.network).float().requires_grad_()
    return ModelParts(network, start.lexicon, history=start.history)


def digest(parts: ModelParts) -> str:
    total = hashlib.sha256(parts.lexicon.fingerprint.encode())
    for weight in parts.network.state_dict().values():
        total.update(weight.cpu().numpy().tobytes())
    return total.hexdigest()


@torch.no_grad()
def _initialise(network: HMLGSN, initial: Initial) -> None:
    """Gaussian weights and zero biases, but for the gate that keeps the old state.

    That gate is the second of both cells: an LSTM's forget gate, and a GRU's update gate.
    """
    hidden = network.config.hidden_size
    for layer in filter(None, (network.cnn, network.rnn)):
        for name, parameter in layer.named_parameters():
            if "bias" not in name:
                parameter.normal_(0, initial.weight_std)
                continue
            parameter.zero_()
            if name.startswith("bias_ih"):
                parameter[hidden : 2 * hidden] = initial.gate_bias
