"""Text to vectors with `en-first`: on the GPU, against folded inference on the CPU."""

import numpy as np
import torch

import hmlgsn_fast as hf

from ..workloads import sick_lengths
from .case import TF32_TOLERANCE, Case, Work

_WORDS = (
    "a the man woman child dog cat is are playing riding cutting eating in on with near guitar "
    "horse onion ball field kitchen street water quickly two small red old happy"
)


def text_case(count: int, device: torch.device) -> Case:
    """Random common words, in sentences as long as SICK's. Every cache is warm."""
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(_WORDS.split(), length)) for length in sick_lengths(count)]

    def work(place: torch.device | str) -> Work:
        model = hf.SentenceSimilarity.load(device=place)
        return lambda: [torch.from_numpy(model.encode(texts))]

    folded = work("cpu")
    return Case(
        f"text to vectors, batches of {count:,}",
        expected=folded,
        ours={device.type: work(device)},
        peers={"folded, on the CPU": folded},
        tolerance=TF32_TOLERANCE,
    )
