"""The C++ kernels. Their entry points read and check tensors themselves, and allocate results."""

import ctypes
import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast._support.instruction_sets import chosen_instruction_set
from hmlgsn_fast.ops.torch_state import in_profiler

_cpu: Any
try:
    _cpu = import_module("hmlgsn_fast._cpu")
except ImportError as error:
    _cpu, _import_error = None, str(error)

IS_BUILT = _cpu is not None

_chosen: Any = None
_has_lost_threads = False


def unavailable(device: torch.device) -> str | None:
    if not IS_BUILT:
        return f"its extension did not load ({_import_error}); rebuild it with `pip install .`"
    if device.type != "cpu":
        return "it takes CPU tensors; move them, or use backend='auto'"
    return None


def instruction_set() -> str:
    """The instruction set in use."""
    return native().name if IS_BUILT else "none"


def thread_count() -> int:
    """How many threads the kernels really get."""
    return torch.get_num_threads() if not IS_BUILT or any(torch_threads()) else 1


def torch_threads() -> list[int]:
    """The addresses of `torch_parallel_for` and of OpenMP's like of it; 0 for one not to use."""
    names = ("torch_parallel_for", "GOMP_parallel")
    return [0 if _has_lost_threads else address_in_torch(name) for name in names]


def address_in_torch(name: str) -> int:
    """That of a C function, or 0 if torch has none of that name."""
    # Except on Windows, a search of a library covers those that it links.
    windows = Path(torch.__file__).parent / "lib" / "torch_cpu.dll"
    library = ctypes.CDLL(str(windows) if os.name == "nt" else torch._C.__file__)
    return ctypes.cast(getattr(library, name, None), ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _after_fork() -> None:
    """GNU OpenMP would wait for ever on the parent's threads, which the child does not have."""
    global _has_lost_threads
    if torch.get_num_threads() > 1:
        _has_lost_threads = True
        _cpu.use_threads(*torch_threads())


if IS_BUILT and hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def native() -> Any:
    """The kernels for the best instruction set here, or for the one that HMLGSN_ISA names."""
    global _chosen
    if _chosen is None:
        best = chosen_instruction_set(_cpu.instruction_sets())
        method = os.environ.get("HMLGSN_CONVOLUTION") or "auto"
        if method not in ("auto", "direct"):
            raise ValueError(f"HMLGSN_CONVOLUTION is {method!r}; set it to 'auto' or 'direct'")
        best.direct = method == "direct"
        _cpu.use_threads(*torch_threads())
        _chosen = best
    return _chosen


def register_convolutions(report: Callable[[str, str | None], None]) -> bool:
    """Puts ours in torch's dispatcher, for good. Returns whether this torch allows it."""
    return _cpu.register_convolutions(address_in_torch, report)


def pause_convolutions(is_paused: bool) -> None:
    _cpu.pause_convolutions(is_paused)


# Each entry point takes its operator's `Call` or `Backward`.


def conv_forward(call: Any) -> tuple[Tensor, Any]:
    return (_Profiled() if in_profiler() else _chosen or native()).conv_forward(call)


def conv_backward(backward: Any) -> tuple[Tensor | None, list[Tensor], list[Tensor]]:
    return (_Profiled() if in_profiler() else _chosen or native()).conv_backward(backward)


def conv1d_forward(call: Any) -> Tensor | None:
    return (_Profiled() if in_profiler() else _chosen or native()).conv1d_forward(call)


def elu_forward(x: Tensor, alpha: float) -> Tensor | None:
    return (_Profiled() if in_profiler() else _chosen or native()).elu_forward(x, alpha)


def rnn_forward(call: Any, saved_rows: int | None = None) -> Any:
    """With `saved_rows`, what backward needs is the last result, in at least so many rows."""
    return (_Profiled() if in_profiler() else _chosen or native()).rnn_forward(call, saved_rows)


def rnn_backward(backward: Any) -> tuple[list[Any], list[Any], list[Any]]:
    return (_Profiled() if in_profiler() else _chosen or native()).rnn_backward(backward)


class _Profiled:
    """The kernels, each as an event of the profiler, which sees only what the dispatcher does."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return torch.profiler.record_function(f"hmlgsn::{name}")(getattr(native(), name))
