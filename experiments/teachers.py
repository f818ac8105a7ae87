"""A teacher's vectors, kept on disk since they take minutes to make."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch

from experiments.publishing import write
from hmlgsn_fast.training import teacher


def vectors(
    name: str, texts: Sequence[str], work: Path, stored: torch.dtype, *, exact: bool = True
) -> torch.Tensor:
    """Files are named by the texts alone, so a work folder serves one teacher."""
    key = hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
    path = work / f"teacher-{key}.safetensors"
    if not path.exists():
        logging.getLogger(__name__).info("the teacher is encoding %d sentences", len(texts))
        encoded = teacher.embed(teacher.load(name), texts, exact=exact).to(stored)
        write(path, safetensors.torch.save({"vectors": encoded}))
    return safetensors.torch.load_file(path)["vectors"].float()
