"""The CUDA kernels on a real GPU."""

import torch

from hmlgsn_fast.ops import cuda

from . import Target


def targets():
    return [Target("cuda", "cuda", "cuda", skip=cuda.unavailable(torch.device("cuda")))]
