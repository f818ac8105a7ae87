"""The Triton kernels: on the GPU, or on the CPU under TRITON_INTERPRET=1."""

import os
from functools import partial
from unittest import mock

import numpy as np
import torch

from hmlgsn_fast.ops.backends.triton import unavailable

from . import Target


def targets():
    if os.environ.get("TRITON_INTERPRET") == "1":
        device, activate = "cpu", products_in_a_gpus_order
    else:
        device, activate = "cuda", partial(torch.backends.cudnn.flags, True, allow_tf32=False)
    # It is slow on a GPU too, where each new layer takes seconds to compile.
    skip = unavailable(torch.device(device))
    return [Target("triton", "triton", device, activate, slow=True, skip=skip)]


def products_in_a_gpus_order():
    """One fused multiply-add after another, onto the accumulator.

    The interpreter calls BLAS, which sums a row in an order that depends on where the row is.
    """
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    def create_dot(self, left, right, start, *_):
        total = start.data.copy()
        for column, row in zip(left.data.T, right.data.astype(np.float64), strict=True):
            if column.any() or not np.isfinite(row).all():
                total += column[:, None] * row
        return TensorHandle(total, start.dtype.scalar)

    return mock.patch.object(InterpreterBuilder, "create_dot", create_dot)
