"""How many threads to use, and what a fork needs of those that torch has started."""

import ctypes
import os
import sys
from typing import Any

_OMP_PAUSE_SOFT = 1
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """torch's where it is loaded, else OMP_NUM_THREADS, else one for each core."""
    if torch := _loaded_torch():
        return torch.get_num_threads()
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(outermost), 1024) or _CORES if outermost.isdecimal() else _CORES


def _loaded_torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "get_num_threads") else None  # another thread may be importing


def _openmp_pause() -> Any:
    """None where torch's OpenMP is older than 5.0."""
    return getattr(ctypes.CDLL(_loaded_torch()._C.__file__), "omp_pause_resource_all", None)


def _end_openmp_threads() -> None:
    """A child would wait for ever for GNU OpenMP's pool. Once ended, both sides start a new one."""
    if _loaded_torch() and (pause := _openmp_pause()):
        pause(_OMP_PAUSE_SOFT)


def _avoid_openmp_threads() -> None:
    if _loaded_torch() and not _openmp_pause():
        _loaded_torch().set_num_threads(1)


if sys.platform == "linux":  # LLVM's OpenMP, which macOS has, looks after forks itself
    os.register_at_fork(before=_end_openmp_threads, after_in_child=_avoid_openmp_threads)
