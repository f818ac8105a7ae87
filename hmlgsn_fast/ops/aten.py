"""`enable` and `disable`: torch's own operators, served by the functions that our modules call."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn.functional import pad

from hmlgsn_fast.cells import CELLS, Cell
from hmlgsn_fast.ops import conv, dispatch, rnn, route

_log = logging.getLogger("hmlgsn_fast")
_lock = threading.Lock()
_library: Any = None
_logged: set[tuple[str, str]] = set()


def enable() -> AbstractContextManager[Any]:
    """From here on, torch's own GRU, LSTM, cells and text convolutions run on the CPU kernels.

    It holds for the whole process, until `disable`, or the end of the block in `with enable():`.
    No module is changed. A call that the kernels would not speed up runs torch's own code. The
    "hmlgsn_fast" logger says at INFO, once for each kind of call, whether it was taken.
    """
    global _library
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(f"enable needs torch 2.9 or later, but this is {torch.__version__}")
    with _lock:
        was_enabled = _library is not None
        if not was_enabled and dispatch.is_cpu("auto", torch.empty(0, device="cpu")):
            _logged.clear()
            _library = torch.library.Library("aten", "IMPL")
            for name, serve in _OPERATORS.items():
                kernel = _kernel(name, serve, torch.library.get_kernel(f"aten::{name}", "CPU"))
                # Inference mode skips the first. With a kernel for "CPU" in place of the second,
                # export would no longer decompose the operator.
                for key in ("AutogradCPU", "BackendSelect"):
                    _library.impl(name, kernel, key)
    restore = ExitStack()
    restore.callback(enable if was_enabled else disable)
    return restore


def disable() -> None:
    """Gives torch its own operators back."""
    global _library
    with _lock:
        if _library is not None:
            _library._destroy()  # at once, whoever else still refers to it
        _library = None


def _kernel(name: str, serve: Callable[..., Any], own: Any) -> Callable[..., Any]:
    """`serve` gives the result, or as a string why it will not. Torch's `own` only calls others."""
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)  # type: ignore[attr-defined]

    def kernel(*arguments: Any) -> Any:
        if is_dynamo_compiling():  # it has met this frame in a call that it left out of its graph
            return torch.compiler.disable(kernel)(*arguments)
        x = arguments[0]
        is_dense = x.is_cpu and x.layout is torch.strided
        result = serve(*arguments) if is_dense else "it is not on a dense CPU tensor"
        is_left = type(result) is str
        if _log.isEnabledFor(logging.INFO):
            outcome = f"is left to torch: {result}" if is_left else "runs on the kernels"
            if (name, outcome) not in _logged:
                _logged.add((name, outcome))
                _log.info("%s %s", name, outcome)
        return own.call_boxed(keys, *arguments) if is_left else result

    return kernel


def _packed(cell: Cell, x: Tensor, batch_sizes: Tensor | None, hx: Any, *rest: Any) -> Any:
    results = rnn.torch_stack(cell, x, batch_sizes, (hx,) if cell.states == 1 else hx, *rest)
    return tuple(results) if results else _obstacle(x) or "it has projections, or does not fit"


def _padded(cell: Cell, x: Tensor, *rest: Any) -> Any:
    return _packed(cell, x, None, *rest)


def _step(cell: Cell, x: Tensor, hx: Any, *weights: Tensor) -> Any:
    if not (results := rnn.torch_step(cell, x, (hx,) if cell.states == 1 else hx, *weights)):
        return _obstacle(x) or "its arguments do not fit"
    return results[0] if cell.states == 1 else tuple(results)


def _obstacle(*tensors: Tensor) -> str | None:
    if route.choose(tensors) not in route.EAGER:
        return "it is being recorded or transformed"
    if route.in_autocast() or tensors[0].dtype not in rnn.KERNEL_TYPES:
        return "it is in neither float32 nor float64"
    return None


def _conv1d(x: Tensor, weight: Tensor, bias: Tensor | None = None, *settings: Any) -> Any:
    if x.dim() not in (2, 3) or weight.dim() != 3 or not _have_sizes(settings, 1):
        return "its arguments do not fit"
    out = _convolve(x if x.dim() == 3 else x[None], weight, bias, *settings)
    return out if type(out) is str else _copy(out if x.dim() == 3 else out[0])


def _conv2d(x: Tensor, weight: Tensor, bias: Tensor | None = None, *settings: Any) -> Any:
    shape, sizes = x.shape, weight.shape
    if len(shape) != 4 or len(sizes) != 4 or sizes[3] != shape[3] or {sizes[1], shape[1]} != {1}:
        return "it is not a text CNN's, with one channel and a kernel as wide as the input"
    if not _have_sizes(settings, 2):
        return "its arguments do not fit"
    padding = settings[1] if len(settings) > 1 else "valid"
    if (
        padding == "same"
        or (padding != "valid" and padding[-1])
        or 1 in (x.stride(1), weight.stride(1))
    ):
        return "it pads the features, or is channels-last"
    out = _convolve(x[:, 0].mT, weight[:, 0].mT, bias, *settings)
    return out if type(out) is str else _copy(out.unsqueeze(3))


def _have_sizes(settings: Sequence[Any], dims: int) -> bool:
    return all(len(sizes) in (1, dims) for sizes in settings if isinstance(sizes, list))


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = "valid",
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Any:
    """From [sentences, features, positions] to [sentences, filters, windows], as `conv1d`."""
    if {*stride, *dilation, groups} != {1}:
        return "it has a stride, dilation or groups"
    biases = [] if bias is None else [bias]
    if obstacle := _obstacle(x, weight, *biases):
        return obstacle
    positions, width = x.shape[2], weight.shape[2]
    if not _pays(x, weight):
        return "torch's is as fast at this size"
    each_side = 0 if isinstance(padding, str) else padding[0]
    is_same = padding == "same" or 2 * each_side == width - 1
    windows = positions if is_same else positions + 2 * each_side - width + 1
    if windows < 1 or each_side < 0 or (isinstance(padding, str) and padding not in conv.PADDINGS):
        return "its arguments do not fit"
    words, sides = x.mT, (each_side, each_side)
    if each_side and not is_same:  # in the order of its memory, which the kernels transpose faster
        words = pad(words, (0, 0, *sides)) if x.stride(1) == 1 else pad(x, sides).mT
    options = conv.Options("identity", "nothing", "same" if is_same else "valid")
    filters = conv.Filters([weight], biases, options, "auto")
    try:
        out, _ = conv.convolve(filters, words, None)
    except (TypeError, ValueError):
        return "its arguments do not fit"
    return out[:, :windows].mT


def _copy(view: Tensor) -> Tensor:
    return view.clone(memory_format=torch.contiguous_format)


def _pays(x: Tensor, weight: Tensor) -> bool:
    """Toom-Cook's method must save more than it costs to transpose the input and the output.

    The limits are from timing random shapes on one thread.
    """
    (filters, features, width), words = weight.shape, x.shape[0] * x.shape[2]
    if words < 48 or words * weight.numel() < 8e6:
        return False
    if weight.stride(1) == 1:  # conv2d's, for which torch has no good kernel
        return features * (width - 1) >= 64
    if x.stride(1) != 1 and filters < 32:  # too few to share the work on the words
        return min(filters, x.shape[2]) >= 16 and width >= 5 and features * (width - 1) >= 1024
    least = 192 if x.stride(1) == 1 else 384
    return features >= 96 and width >= 3 and features * (width - 1) >= least


_OPERATORS: dict[str, Callable[..., Any]] = {
    "conv1d": _conv1d,
    "conv1d.padding": _conv1d,
    "conv2d": _conv2d,
    "conv2d.padding": _conv2d,
}
for _cell in filter(lambda cell: cell.operator, CELLS.values()):
    _OPERATORS[f"{_cell.operator}.input"] = partial(_padded, _cell)
    _OPERATORS[f"{_cell.operator}.data"] = partial(_packed, _cell)
    _OPERATORS[f"{_cell.operator}_cell"] = partial(_step, _cell)
