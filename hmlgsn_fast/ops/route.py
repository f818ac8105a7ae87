"""The route from a call to its kernels, which follows from what torch is doing around the call.

That takes some of torch's private functions. Where one is missing, its stand-in gives the answer
that leads to a public, slower route.
"""

import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

KERNEL = "kernel"  # plain tensors, and no gradient: straight to the kernel
FUNCTION = "function"  # a gradient is needed: through a `torch.autograd.Function`
OPERATOR = "operator"  # something records or intercepts operators: through `torch.ops.hmlgsn`
TORCH = "torch"  # something knows only torch's own operators
EAGER = (KERNEL, FUNCTION)

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _private(name: str, stand_in: Any = lambda *_: True) -> Any:
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        return stand_in


_in_transform = _private("_C._are_functorch_transforms_active")
_in_dispatch_mode = _private("_C._len_torch_dispatch_stack")
_dispatch_mode = _private("_C._get_dispatch_stack_at")
_in_trace = _private("_C._get_tracing_state")
_is_zero_tensor = _private("Tensor._is_zerotensor")
_is_batched = _private("_C._functorch.is_legacy_batchedtensor")
in_autocast = _private("_C._is_any_autocast_enabled")
in_profiler = _private("autograd._profiler_enabled")
below_autograd = _private("_C._AutoDispatchBelowAutograd", nullcontext)
# As Triton and Inductor do: `torch.cuda.current_stream` builds an object on each call.
current_stream = _private(
    "_C._cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)
# Without these the operators cannot be called safely, and only torch's own are left.
_TORCH_ONLY = below_autograd is nullcontext or not hasattr(forward_ad, "_current_level")


def choose(tensors: Iterable[Any]) -> str:
    """The route of a call on `tensors`, which need not have been checked."""
    if _TORCH_ONLY or forward_ad._current_level >= 0 or _in_transform():
        return TORCH
    if is_compiling() or _in_dispatch_mode() or _in_trace():
        return TORCH if is_exporting_onnx() or _is_counting_flops() else OPERATOR
    route, tracks = KERNEL, torch.is_grad_enabled()
    for tensor in tensors:
        # Only the dispatcher gives a negated view its values.
        if type(tensor) not in _PLAIN_TYPES or tensor.is_neg():
            return OPERATOR
        if tracks and tensor.requires_grad:
            route = FUNCTION
    return route


def choose_backward(gradients: Sequence[Tensor | None], saved: Sequence[Tensor] = ()) -> str:
    """The same for a backward pass. One that is itself differentiated, or batched, takes torch."""
    given = [gradient for gradient in gradients if gradient is not None]
    if torch.is_grad_enabled() or any(map(_is_batched, given)):
        return TORCH
    route = choose([*given, *saved])
    # A gradient of zeros may have no memory.
    return OPERATOR if route == KERNEL and any(map(_is_zero_tensor, given)) else route


def needs_gradient(tensors: Iterable[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    if not in_autocast() or x.is_meta:
        return None
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def is_capturing() -> bool:
    """A CUDA graph is recording the current stream."""
    if is_compiling() or not torch.cuda.is_available():
        return False
    return torch.cuda.is_current_stream_capturing()


def allows_tf32() -> bool:
    """In torch's own convolutions. Once its newer switch is set, reading the older one raises."""
    convolutions = getattr(torch.backends.cudnn, "conv", None)
    if convolutions is None:
        return bool(torch.backends.cudnn.allow_tf32)
    return bool(convolutions.fp32_precision == "tf32")


def compiler_skips_rnns() -> bool:
    """While `torch.compile` traces: whether it runs torch's recurrent layers outside its graphs."""
    return not getattr(torch._dynamo.config, "allow_rnn", True)


def is_exporting_onnx() -> bool:
    if torch.compiler.is_dynamo_compiling():
        return False
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _is_counting_flops() -> bool:
    # Registering formulas with the counter instead would import Triton.
    if torch.compiler.is_dynamo_compiling() or (depth := _in_dispatch_mode()) is True:
        return False  # True is the stand-in's answer
    return any(
        type(_dispatch_mode(i)).__module__ == "torch.utils.flop_counter" for i in range(depth)
    )
