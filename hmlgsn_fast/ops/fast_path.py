"""The usual call, float32 inference on a CPU, with as little Python as will do.

It returns None unless everything is ordinary and valid. The caller then takes the general path,
which handles the rest and explains errors. Types, shapes and lengths are checked in C++.
"""

from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import modes
from hmlgsn_fast.ops.backends import cpu

IS_AVAILABLE = cpu.IS_BUILT and hasattr(Tensor, "__dlpack_c_exchange_api__")


def infer(
    x: Any,
    lengths: Any,
    backend: str,
    size: int,
    parameters: list[Any],
    activation: str,
    cell: str = "",
    rnn: list[Any] | None = None,
) -> Tensor | None:
    """The layer; or with `rnn`, the encoder's last states. A word or sentence gets `size` values.

    `parameters` are the filters, then their biases.
    """
    if not (modes.allows_fast_path() and backend in ("auto", "cpu") and IS_AVAILABLE):
        return None
    if type(x) not in modes.PLAIN_TYPES or not x.is_cpu or len(shape := x.shape) != 3:
        return None
    if torch.is_grad_enabled():
        for tensor in (x, *parameters, *(rnn or ())):
            if tensor is None or tensor.requires_grad:
                return None
    out = x.new_empty((shape[0], size) if rnn else (shape[0], shape[1], size))
    done = modes.profiled(
        "hmlgsn::encode" if rnn else "hmlgsn::conv_max",
        cpu.native().try_fast_path,
        *(modes.PLAIN_TYPES, torch.get_num_threads(), x, lengths),
        *(parameters, activation, cell, rnn or [], out),
    )
    return out if done else None
