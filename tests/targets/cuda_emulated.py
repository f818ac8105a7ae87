"""The CUDA source on an emulated GPU. tests/cuda/test_emulated.py runs the suite on it."""

from functools import cache

from ..cuda import emulation
from . import Target


@cache
def targets():
    if not emulation.is_sanitized():
        raise OSError("the emulated GPU needs AddressSanitizer; run tests/cuda/test_emulated.py")
    emulation.build()
    return [Target("cuda_emulated", "cuda", activate=emulation.emulated_gpu, slow=True)]
