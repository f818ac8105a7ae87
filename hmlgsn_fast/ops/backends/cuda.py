"""Launches the CUDA kernels: allocates their outputs, and passes pointers, strides and a stream."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import modes
from hmlgsn_fast.ops.backends.precision import allows_tf32

try:
    from hmlgsn_fast import _cuda  # type: ignore[attr-defined]
except ImportError as error:
    _cuda, _import_error = None, str(error)

_PRECISIONS = {
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float32: "float32",
    torch.float64: "float64",
}
_ALREADY_THERE = nullcontext()
_current_stream = modes.current_stream


def unavailable(device: torch.device) -> str | None:
    if _cuda is None:
        return (
            f"its extension did not load ({_import_error}); install nvcc and run `pip install .` "
            "again, or use backend='triton'"
        )
    if not torch.cuda.is_available() or torch.version.hip:
        return "torch sees no NVIDIA GPU; check the driver, and that torch is a CUDA build"
    if device.type != "cuda":
        return "it takes CUDA tensors; move them, or use backend='auto'"
    return _why_not_on(torch.cuda.current_device() if device.index is None else device.index)


@cache
def _why_not_on(index: int) -> str | None:
    major, minor = torch.cuda.get_device_capability(index)
    if major < 8:
        return f"it needs compute capability 8.0, and this GPU has {major}.{minor}; use 'auto'"
    try:
        with _on_device(index):
            _cuda.check_device(index)
    except RuntimeError as error:
        return (
            f"{error}; rebuild with TORCH_CUDA_ARCH_LIST={major}.{minor} and an nvcc that is no "
            "newer than the driver"
        )
    return None


def conv_max_forward(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    activation: str,
) -> tuple[Tensor, Tensor]:
    shape = (*x.shape[:2], weights[0].shape[0])
    out, winner = x.new_empty(shape), x.new_empty(shape, dtype=torch.uint8)
    with _on_device(x.get_device()):
        _layer(x, weights, lengths, activation).forward(
            [_strided(bias) for bias in biases], out.data_ptr(), winner.data_ptr()
        )
    return out, winner


def conv_max_backward(
    grad_out: Tensor,
    x: Tensor,
    weights: Sequence[Tensor],
    out: Tensor,
    winner: Tensor,
    lengths: Tensor | None,
    activation: str,
    need_x: bool,
    need_weights: bool,
) -> tuple[Tensor | None, list[Tensor], list[Tensor]]:
    out, winner = out.contiguous(), winner.contiguous()
    grad_x = x.new_empty(x.shape) if need_x else None
    wanted = weights if need_weights else []
    grad_weights = [x.new_empty(weight.shape) for weight in wanted]
    grad_biases = [x.new_empty(weight.shape[0]) for weight in wanted]
    with _on_device(x.get_device()):
        layer = _layer(x, weights, lengths, activation)
        workspace = winner.new_empty(layer.backward_workspace_bytes(need_weights))
        layer.backward(
            _strided(grad_out),
            out.data_ptr(),
            winner.data_ptr(),
            _address(grad_x),
            [grad.data_ptr() for grad in grad_weights],
            [grad.data_ptr() for grad in grad_biases],
            workspace.data_ptr(),
        )
    return grad_x, grad_weights, grad_biases


def _layer(x: Tensor, weights: Sequence[Tensor], lengths: Tensor | None, activation: str) -> Any:
    index = x.get_device()
    return _cuda.Layer(
        index,
        _current_stream(index),
        "tf32" if x.dtype == torch.float32 and allows_tf32() else _PRECISIONS[x.dtype],
        activation,
        x.shape,
        weights[0].shape[0],
        [weight.shape[2] for weight in weights],
        _strided(x),
        [_strided(weight) for weight in weights],
        _address(lengths),
    )


def _on_device(index: int) -> AbstractContextManager[Any]:
    """The kernels select their device themselves; this puts the caller's back afterwards."""
    return _ALREADY_THERE if index == torch.cuda.current_device() else torch.cuda.device(index)


def _strided(tensor: Tensor) -> tuple[int, tuple[int, ...]]:
    return tensor.data_ptr(), tensor.stride()


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
