"""The CUDA source on an emulated GPU. tests/cuda/test_emulated.py runs the suite on it."""

from contextlib import contextmanager
from functools import cache

import torch

from ..cuda import emulation
from . import Target


@contextmanager
def _activate():
    with emulation.emulated_gpu(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@cache
def targets():
    if not emulation.is_sanitized():
        raise OSError("the emulated GPU needs AddressSanitizer; run tests/cuda/test_emulated.py")
    emulation.build()
    return [Target("cuda_emulated", "cuda", activate=_activate, slow=True)]
