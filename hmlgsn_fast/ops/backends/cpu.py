"""Launches the C++ kernels: allocates their outputs, and passes pointers, shapes and strides."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

_cpu: Any
try:
    _cpu = import_module("hmlgsn_fast._cpu")
except ImportError as error:
    _cpu, _import_error = None, str(error)

IS_BUILT = _cpu is not None
# What the GRU saves of each word and direction: reset, update, new, new's recurrent term, state.
_SAVED_VALUES = 5

Array = tuple[int, tuple[int, ...], tuple[int, ...]]
_NO_ARRAY: Array = (0, (), ())
_chosen: Any = None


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
    return _cpu.count_threads(torch.get_num_threads()) if IS_BUILT else torch.get_num_threads()


def native() -> Any:
    """The kernels for the best instruction set here, or for the one that HMLGSN_ISA names."""
    global _chosen
    if _chosen is None:
        supported = {kernels.name: kernels for kernels in _cpu.instruction_sets()}
        name = os.environ.get("HMLGSN_ISA") or list(supported)[-1]
        if name not in supported:
            raise ValueError(
                f"HMLGSN_ISA is {name!r}, but this machine runs only {', '.join(supported)}; "
                "name one of them, or unset it"
            )
        _chosen = supported[name]
    return _chosen


def array(tensor: Tensor | None) -> Array:
    return _NO_ARRAY if tensor is None else (tensor.data_ptr(), tensor.shape, tensor.stride())


def same_values(tensor: Tensor, copy: Tensor) -> bool:
    """Whether `tensor` still holds the bits of its contiguous `copy`; far quicker than `equal`."""
    if tensor.shape != copy.shape or tensor.dtype != copy.dtype or not tensor.is_cpu:
        return False
    tensor = tensor.contiguous()
    return _cpu.same_bytes(tensor.data_ptr(), copy.data_ptr(), copy.nbytes)


def conv_max_forward(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    activation: str,
) -> tuple[Tensor, Tensor]:
    if x.itemsize < 4:
        out, winner = conv_max_forward(
            x.float(), _float32(weights), _float32(biases), lengths, activation
        )
        return out.to(x.dtype), winner
    shape = (*x.shape[:-1], weights[0].shape[0])
    out, winner = x.new_empty(shape), x.new_empty(shape, dtype=torch.uint8)
    native().conv_max_forward(
        x.itemsize,
        torch.get_num_threads(),
        array(x),
        array(lengths),
        [array(weight) for weight in weights],
        [array(bias) for bias in biases],
        activation,
        array(out),
        array(winner),
    )
    return out, winner


def conv_max_backward(
    grad_out: Tensor,
    x: Tensor,
    weights: Sequence[Tensor],
    out: Tensor,
    winner: Tensor,
    lengths: Tensor | None,
    activation: str,
    need_x: bool,
    need_weights: bool,
) -> tuple[Tensor | None, list[Tensor], list[Tensor]]:
    dtype = x.dtype
    if dtype.itemsize < 4:
        grad_out, x, out, *weights = _float32([grad_out, x, out, *weights])
    grad_x = x.new_empty(x.shape) if need_x else None
    wanted = weights if need_weights else []
    grad_weights = [x.new_empty(weight.shape) for weight in wanted]
    grad_biases = [x.new_empty(weight.shape[0]) for weight in wanted]
    native().conv_max_backward(
        x.itemsize,
        torch.get_num_threads(),
        array(x),
        array(lengths),
        [array(weight) for weight in weights],
        activation,
        array(out),
        array(winner),
        array(grad_out),
        array(grad_x),
        [array(grad) for grad in grad_weights],
        [array(grad) for grad in grad_biases],
    )
    return (
        None if grad_x is None else grad_x.to(dtype),
        [grad.to(dtype) for grad in grad_weights],
        [grad.to(dtype) for grad in grad_biases],
    )


def gru_outputs(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    keep: str,
    saved_words: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Room for what is kept of the states, the final ones, and what backward needs."""
    x, directions, hidden = inputs[0], len(weights) // 4, weights[1].shape[1]
    sentences = (x if lengths is None else lengths).shape[0]
    if keep == "last":
        kept = x.new_empty(0)
    else:
        kept = x.new_empty(
            *(x.shape[:-1] if keep == "states" else [sentences]), directions * hidden
        )
    final = x.new_empty(directions, sentences, hidden)
    return kept, final, x.new_empty(saved_words, directions, _SAVED_VALUES, hidden)


def gru_forward(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    keep: str,
    saved_words: int,
) -> tuple[Tensor, Tensor, Tensor]:
    kept, final, saved = gru_outputs(inputs, weights, lengths, keep, saved_words)
    native().gru_forward(
        final.itemsize,
        torch.get_num_threads(),
        [array(part) for part in inputs],
        array(lengths),
        [array(weight) for weight in weights],
        array(kept if keep == "states" else None),
        array(kept if keep == "mean" else None),
        array(final),
        array(saved if saved_words else None),
    )
    return kept, final, saved


def gru_gradients(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    need_inputs: Sequence[bool],
    need_weights: bool,
) -> list[Tensor]:
    """Room for a gradient for each input and weight; empty where none is needed."""
    needs = [*need_inputs, *[need_weights] * len(weights)]
    tensors = zip([*inputs, *weights], needs, strict=True)
    return [tensor.new_empty(tensor.shape if need else 0) for tensor, need in tensors]


def gru_backward(
    grad_kept: Tensor | None,
    grad_final: Tensor | None,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    saved: Tensor,
    lengths: Tensor | None,
    keep: str,
    need_inputs: Sequence[bool],
    need_weights: bool,
) -> list[Tensor]:
    grads = gru_gradients(inputs, weights, need_inputs, need_weights)
    saved = saved.contiguous()
    native().gru_backward(
        saved.itemsize,
        torch.get_num_threads(),
        [array(part) for part in inputs],
        array(lengths),
        [array(weight) for weight in weights],
        array(saved),
        array(grad_kept if keep == "states" else None),
        array(grad_kept if keep == "mean" else None),
        array(grad_final),
        [array(grads[i] if need else None) for i, need in enumerate(need_inputs)],
        [array(grad) for grad in grads[len(inputs) :] if need_weights],
    )
    return grads


def _float32(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.float() for tensor in tensors]
