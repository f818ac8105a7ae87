"""Autocast on the CPU kernels. They read float32 and half types alike, so nothing is cast."""

from typing import NamedTuple

import torch


class Autocast(NamedTuple):
    """A call's part of it. csrc/cpu/python/tensors.h reads it."""

    lower: torch.dtype  # what products may be rounded to
    result: torch.dtype
