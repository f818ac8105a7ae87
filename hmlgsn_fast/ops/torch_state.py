"""What torch is doing around a call.

That takes some of torch's private functions. Where one is missing, its stand-in gives the answer
that leads to a public, slower route.
"""

import sys
from collections.abc import Iterable
from contextlib import nullcontext
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling


def _private(name: str, stand_in: Any = lambda *_: True) -> Any:
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        return stand_in


in_func_transform = _private("_C._are_functorch_transforms_active")
in_dispatch_mode = _private("_C._len_torch_dispatch_stack")
_dispatch_mode = _private("_C._get_dispatch_stack_at")
in_trace = _private("_C._get_tracing_state")
is_zero_tensor = _private("Tensor._is_zerotensor")
is_batched = _private("_C._functorch.is_legacy_batchedtensor")
in_autocast = _private("_C._is_any_autocast_enabled")
has_amx = _private("cpu._is_amx_tile_supported")
in_profiler = _private("autograd._profiler_enabled")
below_autograd = _private("_C._AutoDispatchBelowAutograd", nullcontext)
# As Triton and Inductor do: `torch.cuda.current_stream` builds an object on each call.
current_stream = _private(
    "_C._cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)
# Without these the operators cannot be called safely, and only torch's own are left.
HAS_ONLY_TORCH = below_autograd is nullcontext or not hasattr(forward_ad, "_current_level")


def is_plain() -> bool:
    """Nothing records, intercepts or transforms operators."""
    is_transformed = HAS_ONLY_TORCH or forward_ad._current_level >= 0 or in_func_transform()
    return not (is_transformed or is_compiling() or in_dispatch_mode() or in_trace())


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


def is_counting_flops() -> bool:
    # Registering formulas with the counter instead would import Triton.
    if torch.compiler.is_dynamo_compiling() or (depth := in_dispatch_mode()) is True:
        return False  # True is the stand-in's answer
    return any(
        type(_dispatch_mode(i)).__module__ == "torch.utils.flop_counter" for i in range(depth)
    )
