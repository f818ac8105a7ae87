"""The CUDA kernels on a real GPU: all of it, then as few multiprocessors as the emulator has."""

from contextlib import contextmanager
from functools import partial

import torch

from hmlgsn_fast.ops.backends import cuda

from . import Target


@contextmanager
def _activate(processors):
    with (
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        cuda.limited_to(processors),
        torch.autograd.set_multithreading_enabled(False),  # The limit holds for this thread.
    ):
        yield


def targets():
    skip = cuda.unavailable(torch.device("cuda"))
    return [
        Target(name, "cuda", "cuda", partial(_activate, processors), skip=skip)
        for name, processors in {"cuda": 0, "cuda_3_processors": 3}.items()
    ]
