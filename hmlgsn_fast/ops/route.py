"""The one place that decides how a call reaches its kernels, or that it does not."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from hmlgsn_fast.ops import dispatch, torch_state
from hmlgsn_fast.ops.backends import cpu

KERNEL = "kernel"  # plain tensors, and no gradient: straight to the kernel
FUNCTION = "function"  # a gradient is needed: through a `torch.autograd.Function`
OPERATOR = "operator"  # something records or intercepts operators: through `torch.ops.hmlgsn`
TORCH = "torch"  # torch's own operators compute it


class Route(NamedTuple):
    way: str
    reason: str
    kernels: Any = None  # the backend's module, by way of KERNEL and FUNCTION
    is_eager: bool = True  # whether Python may read the tensors' values


class Coverage(NamedTuple):
    """What an operator's kernels cover, beyond eager calls on a CPU."""

    # The backend for a tensor that the CPU kernels do not serve, if there is one.
    elsewhere: Callable[[str, Tensor], ModuleType | None] | None = None
    # It stands in for one of torch's operators. What is recorded must then be that operator.
    stands_in: bool = False
    # Its weights are packed, so it has no gradient, and nothing can record it.
    is_packed: bool = False


STAND_IN, PACKED = Coverage(stands_in=True), Coverage(is_packed=True)

_ON_CPU = {
    KERNEL: Route(KERNEL, "it is on plain tensors", cpu),
    FUNCTION: Route(FUNCTION, "its input needs a gradient", cpu),
}
_RECORDED = Route(OPERATOR, "it is being recorded, or is on a tensor subclass", is_eager=False)
_RECORDED_IN_TORCH = _RECORDED._replace(way=TORCH)
_TRANSFORMED = Route(TORCH, "it is being transformed, exported to ONNX or counted", is_eager=False)
_REFERENCE = Route(TORCH, "its backend is the reference")
_NO_GRADIENT = Route(TORCH, "its input needs a gradient")
_HALF_TYPE = Route(TORCH, "it is in a half type, for which torch has AMX")
_NO_KERNEL = Route(TORCH, "no kernel serves it on its device")

HAS_AMX = torch_state.has_amx()

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_FULL_TYPES = (torch.float32, torch.float64)


def choose(
    tensors: Sequence[Any], backend: str = "auto", coverage: Coverage | None = None
) -> Route:
    """The route of a call on `tensors`, which need not have been checked. The first is its input.

    With no `coverage`, it is the shortest that torch's state and the tensors' classes allow.
    """
    if (
        torch_state.HAS_ONLY_TORCH
        or forward_ad._current_level >= 0
        or torch_state.in_func_transform()
    ):
        return _TRANSFORMED
    if is_compiling() or torch_state.in_dispatch_mode() or torch_state.in_trace():
        if torch_state.is_exporting_onnx() or torch_state.is_counting_flops():
            return _TRANSFORMED
        way = OPERATOR
    else:
        way, tracks = KERNEL, torch.is_grad_enabled()
        for tensor in tensors:
            # Only the dispatcher gives a negated view its values.
            if type(tensor) not in _PLAIN_TYPES or tensor.is_neg():
                way = OPERATOR
                break
            if tracks and tensor.requires_grad:
                way = FUNCTION
    if coverage is None:
        return _RECORDED if way == OPERATOR else _ON_CPU[way]

    x = tensors[0]
    if way == OPERATOR:
        has_operator = backend != "reference" and not (coverage.stands_in or coverage.is_packed)
        # Where there is no kernel, a compiler makes more of torch's own operators.
        has_kernel = has_operator and (x.is_cpu or coverage.elsewhere or backend != "auto")
        return _RECORDED if has_kernel else _RECORDED_IN_TORCH
    if coverage.is_packed:
        return _ON_CPU[KERNEL] if way == KERNEL else _NO_GRADIENT
    if backend == "reference":
        return _REFERENCE
    if HAS_AMX and coverage.stands_in and (x.dtype not in _FULL_TYPES or torch_state.in_autocast()):
        return _HALF_TYPE
    if dispatch.is_cpu(backend, x):
        return _ON_CPU[way]
    kernels = coverage.elsewhere and coverage.elsewhere(backend, x)
    return Route(way, _ON_CPU[way].reason, kernels) if kernels else _NO_KERNEL


def kernels_for(x: Tensor, backend: str, coverage: Coverage) -> Any:
    """The backend's module inside an operator or a backward pass, or None if there is none."""
    if backend == "reference":
        return None
    return (
        cpu
        if dispatch.is_cpu(backend, x)
        else coverage.elsewhere and coverage.elsewhere(backend, x)
    )


def way_back(gradients: Sequence[Tensor | None], saved: Sequence[Tensor] = ()) -> str:
    """The same for a backward pass. One that is itself differentiated, or batched, takes torch."""
    given = [gradient for gradient in gradients if gradient is not None]
    if torch.is_grad_enabled() or any(map(torch_state.is_batched, given)):
        return TORCH
    way = choose([*given, *saved]).way
    # A gradient of zeros may have no memory.
    return OPERATOR if way == KERNEL and any(map(torch_state.is_zero_tensor, given)) else way
