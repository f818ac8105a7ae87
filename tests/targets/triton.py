"""The Triton kernels: on the GPU, or on the CPU under TRITON_INTERPRET=1."""

import os
from functools import partial

import torch

from hmlgsn_fast.ops.triton import unavailable

from . import Target


def targets():
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    device = "cpu" if interpreted else "cuda"
    exact = partial(torch.backends.cudnn.flags, enabled=True, allow_tf32=False)
    reason = unavailable(torch.device(device))
    return [Target("triton", "triton", device, exact, slow=interpreted, skip=reason)]
