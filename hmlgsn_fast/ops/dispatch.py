"""Which backend's kernels serve a call."""

import warnings
from importlib import import_module
from types import ModuleType

import torch

from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.ops import torch_state
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.backends import torch as torch_backend

BACKENDS = ("auto", "cpu", "cuda", "triton", "reference")

_AUTO_ORDER = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}
_auto_choices: dict[torch.device, ModuleType] = {}


def available_backends() -> dict[str, str | None]:
    """Each backend's name, with None where it can run here and the reason where it cannot."""
    gpu = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    devices = {"cpu": torch.device("cpu"), "cuda": gpu, "triton": gpu}
    reasons = {name: load(name).unavailable(device) for name, device in devices.items()}
    return {**reasons, "reference": None}


def kernels(backend: str, device: torch.device) -> ModuleType:
    """The module with `backend`'s kernels; torch's own where "auto" finds nothing better."""
    if backend == "auto":
        return _auto_choices.get(device) or _choose(device)
    check_choice("backend", backend, BACKENDS)
    module = load(backend)
    if (reason := module.unavailable(device)) is not None:
        raise RuntimeError(f"backend {backend!r} cannot run on {device}: {reason}")
    return module


def is_cpu(backend: str, x: torch.Tensor) -> bool:
    """Whether the C++ kernels serve `x`. Raises if `backend` names kernels that cannot."""
    if backend == "auto":
        return x.is_cpu and (cpu.IS_BUILT or kernels(backend, x.device) is cpu)  # which warns
    return backend != "reference" and kernels(backend, x.device) is cpu


def load(name: str) -> ModuleType:
    """A backend is imported at first use, since a GPU's loads its kernels."""
    return import_module(f"hmlgsn_fast.ops.backends.{name}")


def _choose(device: torch.device) -> ModuleType:
    reasons = []
    for name in _AUTO_ORDER.get(device.type, ()):
        module = load(name)
        reason = module.unavailable(device)
        if reason is None and device.type != "cpu":
            if not can_self_check():
                return module  # not remembered, so a later call checks it
            if (reason := load("self_check").mismatch(module, device)) is not None:
                warnings.warn(f"backend {name!r} is not used on {device}: {reason}", stacklevel=2)
        if reason is None:
            return _auto_choices.setdefault(device, module)
        reasons.append(f"{name}: {reason}")
    if device.type != "meta":
        cause = "; ".join(reasons) or "there is none for this kind of device"
        warnings.warn(
            f"no fused kernel runs on {device}, so the slower reference is used ({cause})",
            stacklevel=2,
        )
    return _auto_choices.setdefault(device, torch_backend)


def can_self_check() -> bool:
    return torch_state.is_plain() and not torch_state.is_capturing()
