"""The model that a run starts from: a new one as its recipe describes, or a copy of a saved one."""

import hashlib
import warnings
from typing import Any

import psutil
import torch

from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.model.weights import on_meta
from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.text.vectors import WordVectors
from hmlgsn_fast.training.recipe import Initial, Recipe
from hmlgsn_fast.training.seeding import SeededInit

# In float32: the weight, its gradient, Adam's two moments, and the best epoch's copy.
BYTES_PER_WEIGHT = 5 * 4


def new_model(recipe: Recipe, vectors: WordVectors | None, seed: int) -> ModelParts:
    mean_norm, stem = recipe.vectors.mean_norm or None, recipe.vectors.stem
    if vectors is not None:
        lexicon = Lexicon.from_vectors(vectors, stem=stem, mean_norm=mean_norm)
    else:
        if stem:
            warnings.warn(
                "training without the recipe's stemming, which needs word vectors (--vectors): "
                "the default table holds pieces of words",
                stacklevel=3,
            )
        lexicon = Lexicon.default(mean_norm=mean_norm)
    config = {"input_size": lexicon.dim, **(recipe.network or {})}
    _check_fits_in_memory(config)
    with SeededInit(seed):
        network = HMLGSN(**config, dtype=torch.float32)
        if recipe.initial.weight_std:
            _initialise(network, recipe.initial)
    return ModelParts(network, lexicon)


def trainable_copy(start: ModelParts) -> ModelParts:
    parts = start.copy()
    parts.network.float().requires_grad_()
    return parts


def digest(parts: ModelParts) -> str:
    total = hashlib.sha256(parts.lexicon.fingerprint.encode())
    for weight in parts.network.state_dict().values():
        total.update(weight.cpu().numpy().tobytes())
    return total.hexdigest()


def _check_fits_in_memory(config: dict[str, Any]) -> None:
    """The system may promise such memory, and kill the process when it is used."""
    count = sum(weight.numel() for weight in on_meta(config).parameters())
    needed, there = count * BYTES_PER_WEIGHT, psutil.virtual_memory().total
    if needed > there:
        raise ValueError(
            f"a network of {count:,} weights needs {needed / 1e9:,.0f} GB to train, and this "
            f"machine has {there / 1e9:,.0f}; lower network.hidden_size, groups or widths"
        )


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
