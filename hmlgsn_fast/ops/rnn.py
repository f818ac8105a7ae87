"""A stack of recurrent layers on the CPU kernels: one native call, and one autograd node.

It gives a list: what is kept of the top layer's states, then the final states that were asked for,
[layers * directions, sentences, hidden] each.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hmlgsn_fast import reference
from hmlgsn_fast.cells import CELLS, Cell
from hmlgsn_fast.ops import dispatch, route
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.backends.torch import joined, kept_of
from hmlgsn_fast.ops.library import direct_apply, torch_gradients

KERNEL_TYPES = (torch.float32, torch.float64)
# Layouts. By step, words are [positions, sentences, features], or a PackedSequence's. In one step,
# as in torch's cells, neither words nor states have that first dimension.
BY_SENTENCE, BY_STEP, ONE_STEP = range(3)


class Stack(NamedTuple):
    """What a call computes. csrc/cpu/rnn/entry.h reads the fields in this order."""

    cell: str
    keep: str  # all "states", their "mean" over each sentence, or the "last", backward first
    finals: int  # how many of the cell's final states are wanted, beyond the "last"
    directions: int
    has_biases: bool = True
    layout: int = BY_SENTENCE
    batch_invariant: bool = True  # whether a sentence must have the same bits in any batch


def torch_stack(
    cell: Cell,
    x: Tensor,
    batch_sizes: Tensor | None,
    initial: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
) -> Sequence[Tensor] | None:
    """What `torch.gru` or `torch.lstm` gives; no `initial` states are zeros.

    None where torch's own should run, which also says what is wrong with bad arguments.
    """
    if not (taken := _eager_route(x, initial, weights)):
        return None
    words, layout, is_transposed = arranged(x, batch_first)
    stack, masks = _torchs(cell.name, has_biases, bidirectional, layout), []
    if len(weights) != layers * stack.directions * (4 if has_biases else 2):
        return None
    if train and dropout and layers > 1:
        ones = words.new_ones(*words.shape[:-1], stack.directions * weights[1].shape[-1])
        masks = [functional.dropout(ones, dropout) for _ in range(layers - 1)]
    if taken == route.FUNCTION:
        # Torch keeps no more than a copy of such input, so its callers may change it in place.
        words = words.contiguous() if weights[0].requires_grad else words.clone()
        initial = [state.clone() for state in initial]
    try:
        results = run(taken, stack, None, batch_sizes, (words,), weights, masks, initial)
    except cpu.Misfit:
        return None
    return [results[0].transpose(0, 1), *results[1:]] if is_transposed else results


def arranged(x: Tensor, batch_first: bool) -> tuple[Tensor, int, bool]:
    """The input of one of torch's layers, its layout, and whether that took a transposition.

    Torch's output is by step in memory. For one step or one sentence, that is by sentence too.
    """
    if not batch_first or len(shape := x.shape) != 3:
        return x, BY_STEP, False
    if shape[1] == 1 or (shape[0] == 1 and shape[1] > 0):
        return x, BY_SENTENCE, False
    return x.transpose(0, 1), BY_STEP, True


def torch_step(
    cell: Cell, x: Tensor, initial: Sequence[Tensor], *weights: Any
) -> Sequence[Tensor] | None:
    """The same for `torch.gru_cell` and `torch.lstm_cell`."""
    if not (taken := _eager_route(x, initial, weights)):
        return None
    if taken == route.FUNCTION and not (weights[0].requires_grad and weights[1].requires_grad):
        x, initial = x.clone(), [state.clone() for state in initial]
    stack = _torchs(cell.name, len(weights) > 2, False, ONE_STEP)
    try:
        return run(taken, stack, None, None, (x,), weights, (), initial)
    except cpu.Misfit:
        return None


def _eager_route(x: Tensor, initial: Sequence[Tensor], weights: Sequence[Tensor]) -> str | None:
    taken = route.choose((x, *initial, *weights))
    is_served = taken in route.EAGER and x.dtype in KERNEL_TYPES and not route.in_autocast()
    return taken if is_served and dispatch.is_cpu("auto", x) else None


@cache
def _torchs(cell: str, has_biases: bool, bidirectional: bool, layout: int) -> Stack:
    """Torch's layers do not promise a sentence the same bits in any batch, so ours need not."""
    keep, finals = ("last", -1) if layout == ONE_STEP else ("states", 0)
    directions = 2 if bidirectional else 1
    return Stack(
        cell, keep, CELLS[cell].states + finals, directions, bool(has_biases), layout, False
    )


def with_biases(weights: Sequence[Tensor]) -> list[Tensor]:
    """Of zeros, for layers that have none."""
    zeros = [weights[0].new_zeros(len(weights[0]))] * 2
    return [w for i in range(0, len(weights), 2) for w in (*weights[i : i + 2], *zeros)]


def run(
    taken: str,
    stack: Stack,
    lengths: Any,
    batch_sizes: Tensor | None,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    masks: Sequence[Tensor] = (),
    initial: Sequence[Tensor] = (),
) -> Sequence[Tensor]:
    """The first layer reads `inputs` side by side, and `masks` multiply what each further reads."""
    if taken == route.KERNEL:
        return cpu.rnn_forward(
            stack, lengths, batch_sizes, inputs, weights, masks, initial, None, None
        )
    groups = (len(inputs), len(weights), len(initial))
    return _apply(_NATIVE, stack, groups, lengths, batch_sizes, *inputs, *weights, *initial, *masks)


class Kernels(NamedTuple):
    """Functions with the arguments of the native entry points."""

    forward: Callable[..., Sequence[Tensor]]
    backward: Callable[..., Sequence[Tensor | None]]
    are_operators: bool = False  # then they take tensors of any kind, and give what they saved


_NATIVE = Kernels(cpu.rnn_forward, cpu.rnn_backward)


class Recurrence(torch.autograd.Function):
    """`groups` counts the inputs, the weights and the initial states in `tensors`. Masks follow."""

    @staticmethod
    def forward(
        ctx: Any,
        kernels: Kernels,
        stack: Stack,
        groups: tuple[int, int, int],
        lengths: Tensor | None,
        batch_sizes: Tensor | None,
        *tensors: Tensor,
    ) -> tuple[Tensor, ...]:
        inputs, weights, initial, masks = _split(tensors, groups)
        *results, saved = kernels.forward(
            stack, lengths, batch_sizes, inputs, weights, masks, initial, 0, None
        )
        ctx.kernels, ctx.stack, ctx.groups = kernels, stack, groups
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(saved, lengths, batch_sizes, *tensors)
        if not kernels.are_operators:
            return tuple(results)
        ctx.mark_non_differentiable(saved)
        return *results, saved

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, lengths, batch_sizes, *tensors = ctx.saved_tensors
        inputs, weights, initial, masks = _split(tensors, ctx.groups)
        stack, needs = ctx.stack, ctx.needs_input_grad[5:]
        grads = grads[: 1 + stack.finals]
        taken = route.choose_backward(grads, tensors)
        if taken == route.TORCH or (taken == route.OPERATOR and not ctx.kernels.are_operators):

            def plain(*given: Tensor) -> tuple[Tensor, ...]:
                words, own, starts, _ = _split(given, ctx.groups)
                return _in_torch(stack, lengths, batch_sizes, words, own, starts, masks)

            results = torch_gradients(plain, [*inputs, *weights, *initial], grads)
        else:
            need_inputs, need_weights, need_initial, _ = _split(needs, ctx.groups)
            wanted = (need_inputs, any(need_weights), any(need_initial))
            results = ctx.kernels.backward(
                stack, lengths, batch_sizes, inputs, weights, masks, saved, grads, *wanted, None
            )
        return *[None] * 5, *(results[i] if need else None for i, need in enumerate(needs))


_apply = direct_apply(Recurrence)


def _split(items: Sequence[Any], groups: tuple[int, int, int]) -> tuple[Sequence[Any], ...]:
    weights, initial, masks = groups[0], groups[0] + groups[1], sum(groups)
    return items[:weights], items[weights:initial], items[initial:masks], items[masks:]


def _in_torch(
    stack: Stack,
    lengths: Tensor | None,
    batch_sizes: Tensor | None,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    initial: Sequence[Tensor],
    masks: Sequence[Tensor],
) -> tuple[Tensor, ...]:
    """What the kernels give, a word at a time."""
    by_step = stack.layout != BY_SENTENCE
    if stack.layout == ONE_STEP:
        inputs, initial = [inputs[0][None]], [state[None] for state in initial]
    counts = (batch_sizes if by_step else lengths) if inputs[0].dim() == 2 else None
    real = None
    if counts is not None:
        real = torch.arange(max(counts.tolist(), default=0)) < counts[:, None]
        lengths = real.sum(0) if by_step else lengths

    def padded(words: Tensor) -> Tensor:
        if real is not None:
            words = words.new_zeros(*real.shape, words.shape[1]).index_put((real,), words)
        return words.transpose(0, 1) if by_step else words

    weights = weights if stack.has_biases else with_biases(weights)
    x, hidden, finals = padded(joined(inputs)), weights[1].shape[1], []
    shape = (len(weights) // 4, len(x), CELLS[stack.cell].states * hidden)
    starts = joined(initial) if initial else x.new_zeros(shape)
    for layer, start in enumerate(starts.split(stack.directions)):
        x = x * padded(masks[layer - 1]) if layer and masks else x
        own = weights[4 * len(start) * layer : 4 * len(start) * (layer + 1)]
        x, final = reference.stepwise_rnn(x, lengths, own, stack.cell, start)
        finals.append(final)
    states = torch.cat(finals).split(hidden, dim=2)
    kept = kept_of(x, states[0], lengths, stack.keep)
    if stack.keep == "states":
        kept = kept.transpose(0, 1) if by_step else kept
        kept = kept if real is None else kept[real]
    wanted = states[stack.keep == "last" :][: stack.finals]
    return kept, *(state[0] if stack.layout == ONE_STEP else state for state in wanted)
