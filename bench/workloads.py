"""The batches that the paper's model and its peers are timed on."""

import json
import os
import random
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.tasks import Task

from .case import Unavailable

DATA = Path(os.environ.get("DATA") or "data")
FEATURES, GROUPS, WIDTHS, HIDDEN = 300, 16, (3, 5, 7), 50
LAYER_FLOP = 2 * sum(WIDTHS) * GROUPS * FEATURES  # for each real word
GRU_FLOP = 2 * 2 * 3 * HIDDEN * (FEATURES + GROUPS + HIDDEN)

# How many sentences of SICK's training file have 3, 4, ... 32 words.
_SICK_COUNTS = np.array([
    6, 230, 419, 1158, 1201, 1222, 868, 807, 725, 588, 422, 384, 325, 148, 178,
    84, 100, 44, 42, 17, 9, 6, 5, 4, 3, 3, 0, 0, 0, 2,
])  # fmt: skip


def sick_lengths(count: int, seed: int = 0) -> list[int]:
    shares = _SICK_COUNTS / _SICK_COUNTS.sum()
    return (3 + np.random.default_rng(seed).choice(len(shares), count, p=shares)).tolist()


def made_up_texts(lengths: Iterable[int]) -> list[str]:
    """Drawn from 3,000 common words, each of which is one token of the default table."""
    from hmlgsn_fast.text.default_source import TOKENIZER_FILE, checked_file  # a GPU may lack them

    tokens = json.loads(checked_file(TOKENIZER_FILE).read_bytes())["model"]["vocab"]
    words = [token[1:] for token in tokens if re.fullmatch("\u2581[a-z]+", token)][:3000]
    choose = random.Random(0).choices
    return [" ".join(choose(words, k=length)) for length in lengths]


def public_sentences(name: str) -> list[str]:
    """Both sides of each pair of a file in `DATA`, in turn."""
    if not (DATA / name).is_file():
        raise Unavailable(f"needs {DATA / name}; run `make data`")
    return [text for pair in hf.load_pairs(DATA / name) for text in (pair.left, pair.right)]


ONE, SMALL, LARGE = "one sentence of 10 words", "128 sentences", "1,024 sentences"
LONG = "64 x 128 words, no padding"
BATCHES = {ONE: [10], SMALL: sick_lengths(128), LARGE: sick_lengths(1024), LONG: [128] * 64}


def paper(layer: str, batch: str, **options: object) -> Task:
    return Task(layer, BATCHES[batch], FEATURES, options)
