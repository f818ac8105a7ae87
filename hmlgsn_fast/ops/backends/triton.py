"""The Triton backend: says where it runs, and launches its kernels on the tensors' device."""

import functools
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast.ops import route

_OLDEST_TRITON = (3, 6)


def unavailable(device: torch.device) -> str | None:
    if (reason := _cannot_import()) is not None:
        return reason
    if _kernels().INTERPRETED:
        return _cannot_interpret() if device.type in ("cpu", "cuda") else "it needs a CUDA device"
    if device.type != "cuda" or not torch.cuda.is_available():
        return "it needs tensors on an NVIDIA GPU, or TRITON_INTERPRET=1 set before Python starts"
    return _cannot_compile_for(device)


def _call(name: str, *arguments: Any) -> Any:
    x = arguments[0]  # or the output's gradient, which has its type and device
    launcher = getattr(_kernels(), name)
    if x.dtype is torch.bfloat16 and _kernels().INTERPRETED:
        # The interpreter holds bfloat16 as bare bits, and would multiply those.
        results = launcher(*_converted(arguments, x.dtype, torch.float32), allow_tf32=False)
        return _converted(results, torch.float32, x.dtype)
    with torch.cuda.device_of(x):
        return launcher(*arguments, allow_tf32=route.allows_tf32())


conv_forward = functools.partial(_call, "conv_max_forward")
conv_backward = functools.partial(_call, "conv_max_backward")


def _converted(value: Any, source: torch.dtype, target: torch.dtype) -> Any:
    if type(value) in (list, tuple):  # not the options, which are a named tuple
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
