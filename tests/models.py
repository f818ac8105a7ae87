"""Small seeded models for the tests above the layers."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from hmlgsn_fast import HMLGSN, load_vectors, reference
from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.text.lexicon import Lexicon

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
CORPUS = (EXAMPLES / "corpus.txt").read_text().splitlines()
TEXTS = [*CORPUS, "", "guitar", "zyzzyva quokka is chasing the wombat", " ".join(CORPUS)]

VARIANTS = {
    "paper": {},
    "bundled": {"pooling": "mean", "residual": True, "metric": "cosine"},
    "signed-gate": {"pooling": "signed-gate", "metric": "cosine"},
    "one-way-gru": {"bidirectional": False, "metric": "euclidean"},
    "lstm": {"cell": "lstm", "bidirectional": False, "widths": (5,)},
    "bi-lstm": {"cell": "lstm", "pooling": "mean"},
    "paper-gru": {"cell": "paper-gru", "residual": True},
    "no-convolution": {"groups": 0},
    "no-recurrence": {"cell": "none", "residual": True, "metric": "cosine"},
    "plain-mean": {"cell": "none", "groups": 0},
}


@cache
def tiny_lexicon():
    return Lexicon.from_vectors(load_vectors(EXAMPLES / "vectors.vec"))


def tiny_parts(seed=0, lexicon=None, **config):
    """Weights are far from their start, so that every one of them shows in the output."""
    lexicon = lexicon or tiny_lexicon()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = HMLGSN(lexicon.dim, **{"groups": 4, "hidden_size": 5, **config})
        for weight in network.parameters():
            weight.data.normal_(0, 0.9 / lexicon.dim**0.5)
    return ModelParts(network.eval(), lexicon)


@torch.no_grad()
def reference_vectors(parts, texts):
    """Each text on its own, through plain torch."""
    sentences = (parts.lexicon.lookup(parts.lexicon.tokenize([text])) for text in texts)
    rows = [reference.encode(parts.network, torch.from_numpy(words)[None]) for words in sentences]
    return np.concatenate(rows)


def same_weights(first, second):
    ours, theirs = first.network.state_dict(), second.network.state_dict()
    return ours.keys() == theirs.keys() and all(ours[name].equal(theirs[name]) for name in ours)
