"""Launches the CUDA kernels: allocates their outputs, and passes pointers, strides and a stream."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import torch_state
from hmlgsn_fast.ops.conv.call import Backward, Call

_cuda: Any
try:
    _cuda = import_module("hmlgsn_fast._cuda")
except ImportError as error:
    _cuda, _import_error = None, str(error)

_current_stream = torch_state.current_stream
_processors = ContextVar("processors", default=0)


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
        with torch.cuda.device(index):
            _cuda.check_device(index)
    except RuntimeError as error:
        return (
            f"{error}; rebuild with TORCH_CUDA_ARCH_LIST={major}.{minor} and an nvcc that is no "
            "newer than the driver"
        )
    return None


@contextmanager
def limited_to(processors: int) -> Iterator[None]:
    """Plans this thread's launches for so many multiprocessors.

    With few, small inputs take the paths of large ones, which is how checks reach those.
    """
    token = _processors.set(processors)
    try:
        yield
    finally:
        _processors.reset(token)


def conv_forward(call: Call) -> tuple[Tensor, Tensor]:
    x, weights = call.x, call.filters.weights
    shape = (*x.shape[:2], weights[0].shape[0])
    out, winner = x.new_empty(shape), x.new_empty(shape, dtype=torch.uint8)
    with torch.cuda.device_of(x):
        layer = _layer(call)
        workspace = winner.new_empty(layer.forward_workspace_bytes())
        layer.forward(
            [strided(bias) for bias in call.filters.biases],
            out.data_ptr(),
            winner.data_ptr(),
            workspace.data_ptr(),
        )
    return out, winner


def conv_backward(backward: Backward) -> tuple[Tensor | None, list[Tensor], list[Tensor]]:
    x, weights = backward.call.x, backward.call.filters.weights
    need_x, need_weights = backward.need_x, backward.need_weights
    out, winner = backward.out.contiguous(), backward.winner.contiguous()
    grad_x = x.new_empty(x.shape) if need_x else None
    wanted = weights if need_weights else []
    grad_weights = [x.new_empty(weight.shape) for weight in wanted]
    grad_biases = [x.new_empty(weight.shape[0]) for weight in wanted]
    with torch.cuda.device_of(x):
        layer = _layer(backward.call)
        workspace = winner.new_empty(layer.backward_workspace_bytes(need_x, need_weights))
        layer.backward(
            strided(backward.grad_out),
            out.data_ptr(),
            winner.data_ptr(),
            address(grad_x),
            [grad.data_ptr() for grad in grad_weights],
            [grad.data_ptr() for grad in grad_biases],
            workspace.data_ptr(),
        )
    return grad_x, grad_weights, grad_biases


def launch_on_sequences(
    name: str, like: Tensor, lengths: Tensor | None, sizes: Sequence[int], *arguments: Any
) -> None:
    """A function of time_major.h. `sizes` are sentences, positions, directions and hidden size."""
    with torch.cuda.device_of(like):
        sequences = _cuda.Sequences(
            _queue(like), _precision(like), *sizes[:2], address(lengths), *sizes[2:]
        )
        getattr(sequences, name)(*arguments)


def _layer(call: Call) -> Any:
    x, weights = call.x, call.filters.weights
    return _cuda.Layer(
        _queue(x),
        "tf32" if x.dtype == torch.float32 and torch_state.allows_tf32() else _precision(x),
        call.filters.options.activation,
        x.shape,
        weights[0].shape[0],
        [weight.shape[2] for weight in weights],
        strided(x),
        [strided(weight) for weight in weights],
        address(call.lengths),
    )


def _precision(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _queue(tensor: Tensor) -> tuple[int, int, int]:
    index = tensor.get_device()
    return index, _current_stream(index), _processors.get()


def strided(tensor: Tensor | None) -> tuple[int, tuple[int, ...]]:
    return (0, ()) if tensor is None else (tensor.data_ptr(), tensor.stride())


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
