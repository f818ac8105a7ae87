"""The Triton backend: says where it runs, and launches its kernels on the tensors' device."""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import torch_state
from hmlgsn_fast.ops.conv.call import Backward, Call

_OLDEST_TRITON = (3, 6)


def unavailable(device: torch.device) -> str | None:
    if (reason := _cannot_import()) is not None:
        return reason
    if _kernels().INTERPRETED:
        return _cannot_interpret() if device.type in ("cpu", "cuda") else "it needs a CUDA device"
    if device.type != "cuda" or not torch.cuda.is_available():
        return "it needs tensors on an NVIDIA GPU, or TRITON_INTERPRET=1 set before Python starts"
    return _cannot_compile_for(device)


def conv_forward(call: Call) -> tuple[Tensor, Tensor]:
    return _launch(
        _kernels().conv_max_forward,
        x=call.x,
        weights=call.filters.weights,
        biases=call.filters.biases,
        lengths=call.lengths,
        activation=call.filters.options.activation,
    )


def conv_backward(backward: Backward) -> tuple[Tensor | None, list[Tensor], list[Tensor]]:
    call = backward.call
    return _launch(
        _kernels().conv_max_backward,
        grad_out=backward.grad_out,
        x=call.x,
        weights=call.filters.weights,
        out=backward.out,
        winner=backward.winner,
        lengths=call.lengths,
        activation=call.filters.options.activation,
        need_x=backward.need_x,
        need_weights=backward.need_weights,
    )


def _launch(launcher: Callable[..., Any], **arguments: Any) -> Any:
    x = arguments["x"]
    if x.dtype is torch.bfloat16 and _kernels().INTERPRETED:
        # The interpreter holds bfloat16 as bare bits, and would multiply those.
        wide = {name: _converted(each, x.dtype, torch.float32) for name, each in arguments.items()}
        return _converted(launcher(**wide, allow_tf32=False), torch.float32, x.dtype)
    with torch.cuda.device_of(x):
        return launcher(**arguments, allow_tf32=torch_state.allows_tf32())


def _converted(value: Any, source: torch.dtype, target: torch.dtype) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_converted(item, source, target) for item in value)
    return value.to(target) if isinstance(value, Tensor) and value.dtype is source else value


@functools.cache
def _kernels() -> Any:
    """Imported at first use: Triton is optional, and slow to import."""
    return import_module("hmlgsn_fast.triton_kernels")


@functools.cache
def _cannot_import() -> str | None:
    try:
        version = import_module("triton").__version__
        if _release(version) < _OLDEST_TRITON:
            return f"Triton {version} is too old; install 3.6 or newer"
        _kernels()
    except ImportError as error:
        return f"Triton cannot be imported ({error}); pip install 'hmlgsn_fast[triton]'"
    return None


@functools.cache
def _cannot_interpret() -> str | None:
    triton, numpy = (_release(import_module(name).__version__) for name in ("triton", "numpy"))
    if triton == (3, 6) and numpy >= (2, 4):
        return "the interpreter of Triton 3.6 needs NumPy below 2.4; upgrade Triton"
    return None


@functools.cache
def _cannot_compile_for(device: torch.device) -> str | None:
    if torch.version.hip:
        return "it is written for NVIDIA GPUs; use backend='reference'"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        return f"it needs compute capability 8.0, not {major}.{minor}; use backend='reference'"
    return None


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])
