"""Text to vectors with `en-first`: on the GPU, against folded inference on the CPU."""

import torch

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import Candidate
from hmlgsn_fast.diagnostics.tasks import tolerance

from ..workloads import made_up_texts, sick_lengths
from .case import Case


def text_case(count: int, device: torch.device) -> Case:
    """Sentences are as long as SICK's, and every cache is warm."""
    texts = made_up_texts(sick_lengths(count))

    def candidate(place: torch.device | str) -> Candidate:
        model = hf.SentenceSimilarity.load("en-first", device=place)
        return Candidate(lambda: [model.encode(texts)])

    folded = candidate("cpu")
    return Case(
        f"text to vectors, batches of {count:,}",
        expected=folded,
        ours={device.type: candidate(device)},
        peers={"folded, on the CPU": folded},
        tolerance=tolerance(torch.float16),  # TF32 has its precision
    )
