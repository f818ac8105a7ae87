"""`enable` and `disable`: torch's own operators, served by our kernels.

Ours are registered at the first `enable`, and stay: the dispatcher's table must not change under a
running call. Convolutions are served below autograd, by csrc/cpu/aten. A recurrent stack must be
one node of autograd, so it is served above it, from here.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from hmlgsn_fast.ops import aten, dispatch, route, switch
from hmlgsn_fast.ops.backends import cpu

_log = logging.getLogger("hmlgsn_fast")
_lock = threading.Lock()
_library: Any = None
_logged: set[tuple[str, str | None]] = set()


def enable() -> AbstractContextManager[Any]:
    """From here on, torch's own GRU, LSTM, cells and 1-D convolutions run on the CPU kernels.

    It holds for the whole process, until `disable`. As `with enable():` it holds while any such
    block is open, on any thread. No module is changed. A call that the kernels would not speed up
    runs torch's own code. The "hmlgsn_fast" logger says at INFO, once for each kind of call,
    whether it was taken.
    """
    if not dispatch.is_cpu("auto", torch.empty(0, device="cpu")):  # which warns
        return nullcontext()
    with _lock:
        if _library is None:
            _register()
        if not switch.is_on:
            _logged.clear()
        return switch.Hold()


def disable() -> None:
    """Gives torch its own operators back."""
    switch.release_all()


def _register() -> None:
    global _library
    cpu.native()  # which raises, before anything is changed, if its settings are wrong
    _library = torch.library.Library("aten", "IMPL")
    for name, adapter in aten.OPERATORS.items():
        operator = attrgetter(name)(torch.ops.aten)
        # Inference mode skips the first. With a kernel for "CPU" in place of the second, export
        # would no longer decompose the operator.
        for key in ("AutogradCPU", "BackendSelect"):
            kernel = _kernel(name.removesuffix(".default"), adapter, operator, key)
            _library.impl(operator, kernel, key, with_keyset=True)
    if not cpu.register_convolutions(_report):
        _log.info("convolutions are left to torch: serving them needs torch 2.13")


def _kernel(name: str, adapter: Callable[..., Any], operator: Any, key: str) -> Callable[..., Any]:
    """Torch's own kernel only calls other operators, so it serves above autograd too."""
    keys = torch._C.DispatchKeySet  # type: ignore[attr-defined]
    on_cpu, this_key = keys(torch.DispatchKey.CPU), keys(torch.DispatchKey.BackendSelect)  # type: ignore[attr-defined]

    def kernel(given_keys: Any, x: Tensor, *arguments: Any) -> Any:
        if is_dynamo_compiling():  # it has met this frame in a call that it left out of its graph
            return torch.compiler.disable(kernel)(given_keys, x, *arguments)
        if switch.is_on and not switch.this_thread.is_paused:
            is_dense = x.is_cpu and x.layout is torch.strided and not x.is_nested
            result = adapter(x, *arguments) if is_dense else None
            if _log.isEnabledFor(logging.INFO):
                _report(name, None if result is not None else _reason(x, is_dense))
            if result is not None:
                return result
        below = on_cpu if key == "AutogradCPU" else given_keys - this_key
        return operator.redispatch(below, x, *arguments)

    return kernel


def _reason(x: Tensor, is_dense: bool) -> str:
    if not is_dense:
        return "it is not on a dense CPU tensor"
    taken = route.choose((x,), "auto", route.STAND_IN)
    is_routed_away = taken.way == route.TORCH
    return taken.reason if is_routed_away else "it has projections, or its arguments do not fit"


def _report(name: str, reason: str | None) -> None:
    if (name, reason) not in _logged:
        _logged.add((name, reason))
        _log.info("%s %s", name, f"is left to torch: {reason}" if reason else "runs on the kernels")
