"""MiniLM fine-tuned on pairs, kept in a folder since it takes minutes to make."""

from collections.abc import Sequence
from pathlib import Path

import torch

from experiments.datasets import MINILM
from hmlgsn_fast.data import Pair
from hmlgsn_fast.training import teacher
from hmlgsn_fast.training.seeding import global_seed


def fine_tuned(folder: Path, pairs: Sequence[Pair], epochs: int, learning_rate: float) -> Path:
    if not folder.exists():
        model, partial = teacher.load(MINILM), folder.with_suffix(".partial")
        with global_seed(torch.device("cpu"), 0):
            teacher.fine_tune(model, pairs, epochs, learning_rate)
        model.save(str(partial))
        partial.rename(folder)
    return folder
