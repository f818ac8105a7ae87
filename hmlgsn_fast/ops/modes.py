"""What torch is doing around a call. Its private interfaces are all used here, and only here."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager

import torch
from torch import Tensor
from torch.autograd import forward_ad

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_transformed() -> bool:
    """Inside a `torch.func` transform."""
    return not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active()


def is_eager(*tensors: Tensor) -> bool:
    """The tensors have real memory, and nothing records or intercepts operators."""
    if (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
    ):
        return False
    for tensor in tensors:
        # Negated and all-zero tensors are lazy: only the dispatcher gives them their values.
        if type(tensor) not in PLAIN_TYPES or tensor.is_neg() or tensor._is_zerotensor():
            return False
    return True


def allows_fast_path() -> bool:
    """Eager, with no autocast and no forward-mode derivatives."""
    return is_eager() and not torch._C._is_any_autocast_enabled() and forward_ad._current_level < 0


def needs_gradient(tensors: Iterable[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def is_exporting_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def needs_torch_forward() -> bool:
    """Forward-mode derivatives and ONNX know only torch's own operators."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return forward_ad._current_level >= 0 or is_exporting_onnx()


def needs_torch_backward(*gradients: Tensor | None) -> bool:
    """The backward pass is itself being differentiated, or mapped over a batch."""
    return (
        torch.is_grad_enabled()
        or is_transformed()
        or any(
            gradient is not None and torch._C._functorch.is_legacy_batchedtensor(gradient)
            for gradient in gradients
        )
    )


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    if not torch._C._is_any_autocast_enabled() or x.is_meta:
        return None
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def below_autograd() -> AbstractContextManager[None]:
    return torch._C._AutoDispatchBelowAutograd()  # type: ignore[return-value]
