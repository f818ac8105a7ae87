"""Launches the C++ kernels: allocates their outputs, and passes pointers, shapes and strides."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hmlgsn_fast._support.instruction_sets import chosen_instruction_set

_cpu: Any
try:
    _cpu = import_module("hmlgsn_fast._cpu")
except ImportError as error:
    _cpu, _import_error = None, str(error)

IS_BUILT = _cpu is not None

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
        best = chosen_instruction_set(_cpu.instruction_sets())
        method = os.environ.get("HMLGSN_CONVOLUTION") or "auto"
        if method not in ("auto", "direct"):
            raise ValueError(f"HMLGSN_CONVOLUTION is {method!r}; set it to 'auto' or 'direct'")
        best.direct = method == "direct"
        _chosen = best
    return _chosen


def array(tensor: Tensor | None) -> Array:
    return _NO_ARRAY if tensor is None else (tensor.data_ptr(), tensor.shape, tensor.stride())


def conv_max_forward(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    activation: str,
    pool: str = "widths",
    valid: bool = False,
) -> tuple[Tensor, Tensor]:
    """The max over "widths", over "words" or over "nothing", and which of them won."""
    dtype, x, parameters = x.dtype, _as_words(x), _as_contiguous([*weights, *biases])
    if pool == "widths":
        out = x.new_empty((*x.shape[:-1], weights[0].shape[0]))
        winner = torch.empty_like(out, dtype=torch.uint8)
    else:
        filters = sum(weight.shape[0] for weight in weights)
        out = x.new_empty((*x.shape[: 1 if pool == "words" else 2], filters))
        winner = out.new_empty(out.shape if pool == "words" else 0, dtype=torch.int64)
    arrays = [array(parameter) for parameter in parameters]
    native().conv_forward(
        x.itemsize,
        torch.get_num_threads(),
        array(x),
        array(lengths),
        arrays[: len(weights)],
        valid,
        activation,
        pool,
        array(out),
        array(None if pool == "nothing" else winner),
        arrays[len(weights) :],
    )
    return out if out.dtype is dtype else out.to(dtype), winner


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
    pool: str = "widths",
    valid: bool = False,
) -> tuple[Tensor | None, list[Tensor], list[Tensor]]:
    dtype, weights, winner = x.dtype, _as_contiguous(weights), winner.contiguous()
    grad_out, x, out = _as_words(grad_out), _as_words(x), _as_words(out)
    grad_x = x.new_empty(x.shape) if need_x else None
    wanted = weights if need_weights else []
    grad_weights = [x.new_empty(weight.shape) for weight in wanted]
    grad_biases = [x.new_empty(weight.shape[0]) for weight in wanted]
    native().conv_backward(
        x.itemsize,
        torch.get_num_threads(),
        array(x),
        array(lengths),
        [array(weight) for weight in weights],
        valid,
        activation,
        pool,
        array(out),
        array(None if pool == "nothing" else winner),
        array(grad_out),
        array(grad_x),
        [array(grad) for grad in grad_weights],
        [array(grad) for grad in grad_biases],
    )
    if x.dtype is dtype:
        return grad_x, grad_weights, grad_biases
    return (
        None if grad_x is None else grad_x.to(dtype),
        [grad.to(dtype) for grad in grad_weights],
        [grad.to(dtype) for grad in grad_biases],
    )


class WordTable(NamedTuple):
    """Products that depend on one word alone, or their gradients; and each packed word's row."""

    values: Tensor
    rows: Tensor


def table_forward(words: Tensor, weights: Tensor) -> Tensor:
    """`words @ weights.T`."""
    words, table = _as_words(words), words.new_empty(len(words), len(weights))
    threads = torch.get_num_threads()
    native().table_forward(table.itemsize, threads, array(words), array(weights), array(table))
    return table


def table_backward(
    grad_table: Tensor, words: Tensor, weights: Tensor, needs: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of the words and of the weights, for those that `needs` marks."""
    given = [_as_words(words), weights]
    grads = [t.new_empty(t.shape) if need else None for t, need in zip(given, needs, strict=True)]
    arrays = map(array, (*given, grad_table, *grads))
    native().table_backward(words.itemsize, torch.get_num_threads(), *arrays)
    return grads


def conv_by_word_forward(
    taps: WordTable, lengths: Tensor, widths: Sequence[int], biases: Tensor, activation: str
) -> tuple[Tensor, Tensor]:
    out = biases.new_empty(len(taps.rows), biases.shape[1])
    winner = torch.empty_like(out, dtype=torch.uint8)
    words = (*map(array, taps), array(lengths), widths, array(biases), activation)
    native().conv_by_word(out.itemsize, *words, array(out), array(winner), _NO_ARRAY)
    return out, winner


def conv_by_word_backward(
    grad_out: Tensor,
    grad_taps: WordTable,
    lengths: Tensor,
    widths: Sequence[int],
    activation: str,
    out: Tensor,
    winner: Tensor,
) -> None:
    """Adds to `grad_taps`."""
    words = (*map(array, grad_taps), array(lengths), widths, _NO_ARRAY, activation)
    native().conv_by_word(out.itemsize, *words, array(out), array(winner), array(grad_out))


class Layer(NamedTuple):
    """What a call of a recurrent layer computes: see ops/rnn.py."""

    cell: str
    keep: str
    # Words are [positions, sentences, features]; or a PackedSequence's, with its batch sizes in
    # place of lengths.
    time_major: bool = False
    # Torch's layers do not promise a sentence the same bits in any batch, so ours need not there.
    batch_invariant: bool = True


def rnn_outputs(
    layer: Layer,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    saved_words: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Room for what is kept of the states, the final ones, and what backward needs."""
    x, directions, hidden = inputs[0], len(weights) // 4, weights[1].shape[1]
    if layer.time_major:
        sentences = x.shape[1] if lengths is None else int(lengths[0])
    else:
        sentences = (x if lengths is None else lengths).shape[0]
    if layer.keep == "last":
        kept = x.new_empty(0)
    else:
        rows = x.shape[:-1] if layer.keep == "states" else [sentences]
        kept = x.new_empty((*rows, directions * hidden))
    parts, saved_values = (2, 6) if layer.cell == "lstm" else (1, 5)
    final = x.new_empty((directions, sentences, parts * hidden))
    return kept, final, x.new_empty((saved_words, directions, saved_values, hidden))


def rnn_forward(
    layer: Layer,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    saved_words: int,
    initial: Tensor | None = None,
    gates: WordTable | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    kept, final, saved = rnn_outputs(layer, inputs, weights, lengths, saved_words)
    inputs, weights = [_as_words(part) for part in inputs], _as_contiguous(weights)
    initial = None if initial is None else initial.contiguous()
    native().rnn_forward(
        *_rnn_arguments(layer, inputs, weights, lengths, gates),
        array(saved if saved_words else None),
        *_rnn_results(layer, kept, final, initial),
        layer.batch_invariant,
    )
    return kept, final, saved


def rnn_gradients(tensors: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
    """Room for a gradient for each tensor; empty where none is needed."""
    return [t.new_empty(t.shape if need else 0) for t, need in zip(tensors, needs, strict=True)]


def rnn_backward(
    layer: Layer,
    grad_kept: Tensor | None,
    grad_final: Tensor | None,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    saved: Tensor,
    lengths: Tensor | None,
    need_inputs: Sequence[bool],
    need_weights: bool,
    grad_initial: Tensor | None = None,
    grad_gates: WordTable | None = None,
) -> list[Tensor]:
    """The gradients of the inputs and weights. Sets `grad_initial`, and adds to `grad_gates`."""
    grads = rnn_gradients([*inputs, *weights], [*need_inputs, *[need_weights] * len(weights)])
    inputs, weights = [_as_words(part) for part in inputs], _as_contiguous(weights)
    saved = saved.contiguous()
    grad_kept = None if grad_kept is None else _as_words(grad_kept)
    grad_final = None if grad_final is None else grad_final.contiguous()
    native().rnn_backward(
        *_rnn_arguments(layer, inputs, weights, lengths, grad_gates),
        array(saved),
        *_rnn_results(layer, grad_kept, grad_final, grad_initial),
        [_by_sentence(layer, grads[i] if need else None) for i, need in enumerate(need_inputs)],
        [array(grad) for grad in grads[len(inputs) :] if need_weights],
    )
    return grads


def _rnn_arguments(
    layer: Layer,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    gates: WordTable | None,
) -> tuple[Any, ...]:
    return (
        weights[0].itemsize,
        torch.get_num_threads(),
        layer.cell,
        [_by_sentence(layer, part) for part in inputs],
        array(None if layer.time_major else lengths),
        array(lengths if layer.time_major else None),
        [array(weight) for weight in weights],
        *map(array, gates or (None, None)),
    )


def _rnn_results(
    layer: Layer, kept: Tensor | None, final: Tensor | None, initial: Tensor | None
) -> tuple[Array, ...]:
    states = _by_sentence(layer, kept if layer.keep == "states" else None)
    return states, array(kept if layer.keep == "mean" else None), array(final), array(initial)


def _by_sentence(layer: Layer, words: Tensor | None) -> Array:
    address, shape, strides = array(words)
    if layer.time_major and len(shape) == 3:
        return address, (shape[1], shape[0], shape[2]), (strides[1], strides[0], strides[2])
    return address, shape, strides


def _as_words(tensor: Tensor) -> Tensor:
    """As the kernels take words: at least float32, with each one's features contiguous."""
    if tensor.itemsize < 4:
        tensor = tensor.float()
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _as_contiguous(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [(t if t.itemsize >= 4 else t.float()).contiguous() for t in tensors]
