"""What torch is doing around a call. Its private interfaces are all used here, and only here.

Where one is missing, its stand-in gives the answer that leads to a public, slower path.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

PLAIN_TYPES = (Tensor, torch.nn.Parameter)
Result = TypeVar("Result")


def _private(name: str, stand_in: Any = lambda *_: True) -> Any:
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        return stand_in


_in_transform = _private("_C._are_functorch_transforms_active")
_in_dispatch_mode = _private("_C._len_torch_dispatch_stack")
_dispatch_mode = _private("_C._get_dispatch_stack_at")
_in_profiler = _private("autograd._profiler_enabled")
_in_trace = _private("_C._get_tracing_state")
_in_autocast = _private("_C._is_any_autocast_enabled")
_is_zero_tensor = _private("Tensor._is_zerotensor")
_is_batched = _private("_C._functorch.is_legacy_batchedtensor")
below_autograd = _private("_C._AutoDispatchBelowAutograd", nullcontext)
# As Triton and Inductor do: `torch.cuda.current_stream` builds an object on each call.
current_stream = _private(
    "_C._cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)
# Without these the operators cannot be called safely, and only torch's own are left.
_TORCH_ONLY = below_autograd is nullcontext or not hasattr(forward_ad, "_current_level")


def is_transformed() -> bool:
    """Inside a `torch.func` transform."""
    return not torch.compiler.is_compiling() and _in_transform()


def is_eager(*tensors: Tensor) -> bool:
    """The tensors have real memory, and nothing records or intercepts operators."""
    if torch.compiler.is_compiling() or _in_transform() or _in_dispatch_mode() or _in_trace():
        return False
    for tensor in tensors:
        # Negated and all-zero tensors are lazy: only the dispatcher gives them their values.
        if type(tensor) not in PLAIN_TYPES or tensor.is_neg() or _is_zero_tensor(tensor):
            return False
    return True


def allows_fast_path() -> bool:
    """Eager, with no autocast and no forward-mode derivatives."""
    return is_eager() and not (_TORCH_ONLY or _in_autocast() or forward_ad._current_level >= 0)


def needs_gradient(tensors: Iterable[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def is_capturing() -> bool:
    """A CUDA graph is recording the current stream."""
    if torch.compiler.is_compiling() or not torch.cuda.is_available():
        return False
    return torch.cuda.is_current_stream_capturing()


def compiler_skips_rnns() -> bool:
    """`torch.compile` is tracing, and runs torch's own recurrent layers outside its graphs."""
    if not torch.compiler.is_dynamo_compiling():
        return False
    return not getattr(getattr(torch, "_dynamo").config, "allow_rnn", True)  # noqa: B009


def is_exporting_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def needs_torch_forward() -> bool:
    """Forward-mode derivatives, ONNX and the FLOP counter know only torch's own operators."""
    if _TORCH_ONLY or torch.compiler.is_dynamo_compiling():
        return _TORCH_ONLY
    return forward_ad._current_level >= 0 or is_exporting_onnx() or _is_counting_flops()


def _is_counting_flops() -> bool:
    # Registering formulas with the counter instead would import Triton.
    depth = _in_dispatch_mode()
    if not depth or depth is True:  # True is the stand-in's answer
        return False
    return any(
        type(_dispatch_mode(i)).__module__ == "torch.utils.flop_counter" for i in range(depth)
    )


def profiled(name: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a kernel that the dispatcher will not see, so that the profiler does."""
    if not _in_profiler():
        return function(*arguments)
    with torch.profiler.record_function(name):
        return function(*arguments)


def needs_torch_backward(*gradients: Tensor | None) -> bool:
    """The backward pass is itself being differentiated, or mapped over a batch."""
    return (
        torch.is_grad_enabled()
        or is_transformed()
        or any(gradient is not None and _is_batched(gradient) for gradient in gradients)
    )


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    if not _in_autocast() or x.is_meta:
        return None
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
