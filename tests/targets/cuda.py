"""The CUDA kernels on a real GPU."""

from functools import partial

import torch

from hmlgsn_fast.ops.backends import cuda

from . import Target


def targets():
    exact = partial(torch.backends.cudnn.flags, enabled=True, allow_tf32=False)
    return [Target("cuda", "cuda", "cuda", exact, skip=cuda.unavailable(torch.device("cuda")))]
