"""A whole stack as one node of autograd."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hmlgsn_fast.ops import route
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.derivatives import direct_apply, joined, regrouped, returned, torch_gradients
from hmlgsn_fast.ops.rnn import plain
from hmlgsn_fast.ops.rnn.call import BY_SENTENCE, ONE_STEP, Backward, Call
from hmlgsn_fast.ops.weights import Direction, directions_of


class Tracked(NamedTuple):
    """A call's tensors that may have gradients, or something else of each."""

    inputs: Sequence[Any]
    weights: Sequence[Any]
    initial: Sequence[Any]


def differentiable(kernels: Any, call: Call) -> Any:
    """`kernels.rnn_forward(call)`, with `kernels.rnn_backward` as its backward pass.

    Any but the CPU's own are operators, whose last result is what they saved.
    """
    if call.stack.stands_in:
        call = _with_own_copies(call)
    return _apply(kernels, call, *call.inputs, *call.weights, *call.initial)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, call: Call, *tracked: Tensor) -> tuple[Tensor, ...] | None:
        if (outputs := kernels.rnn_forward(call, 0)) is None:
            return None
        *results, saved = outputs
        ctx.kernels, ctx.stack, ctx.backend = kernels, call.stack, call.backend
        ctx.autocast = call.autocast
        ctx.sizes = len(call.inputs), len(call.weights), len(call.initial)
        ctx.unread = _unread_weights(call) if call.stack.stands_in else {}
        ctx.set_materialize_grads(False)
        weights = list(call.weights)
        for place in ctx.unread:
            weights[place] = None
        ctx.save_for_backward(
            saved,
            call.lengths,
            call.batch_sizes,
            *call.masks,
            *call.inputs,
            *weights,
            *call.initial,
        )
        if kernels is cpu:
            return tuple(results)
        ctx.mark_non_differentiable(saved)
        return *results, saved

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, lengths, batch_sizes, *rest = ctx.saved_tensors
        inputs, weights, initial = regrouped(rest, Tracked, ctx.sizes)
        masks = rest[: len(rest) - sum(ctx.sizes)]
        weights = [ctx.unread[i].tensor if each is None else each for i, each in enumerate(weights)]
        call = Call(
            ctx.stack,
            inputs,
            weights,
            lengths,
            batch_sizes,
            initial,
            masks=masks,
            backend=ctx.backend,
            autocast=ctx.autocast,
        )
        grads, tracked = grads[: 1 + ctx.stack.finals], Tracked(inputs, weights, initial)
        way = route.way_back(grads, joined(tracked))
        if way == route.TORCH or (way == route.OPERATOR and ctx.kernels is cpu):
            for weight in ctx.unread.values():
                weight.check_unchanged()

            def forward(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
                return plain.recur(
                    call._replace(**regrouped(tensors, Tracked, ctx.sizes)._asdict())
                )

            return returned(ctx, torch_gradients(forward, joined(tracked), grads))

        needs = regrouped(ctx.needs_input_grad, Tracked, ctx.sizes)
        grad_inputs, grad_weights, grad_initial = ctx.kernels.rnn_backward(
            Backward(call, saved, grads, needs.inputs, any(needs.weights), any(needs.initial))
        )
        return returned(
            ctx, [*grad_inputs, *grad_weights, *(grad_initial or [None] * len(initial))]
        )


_apply = direct_apply(_Recurrence)


# Torch's own layers keep little for their backward pass, so their callers may change the rest in
# place before it. A call that stands in for one must allow the same.


def _with_own_copies(call: Call) -> Call:
    [words], first = call.inputs, Direction(*call.weights[:2])
    if call.stack.layout == ONE_STEP:
        if first.weight_ih.requires_grad and first.weight_hh.requires_grad:
            return call
        words = words.clone()
    else:
        words = words.contiguous() if first.weight_ih.requires_grad else words.clone()
    return call._replace(inputs=(words,), initial=[state.clone() for state in call.initial])


class _Unread(NamedTuple):
    """A weight whose values only a second derivative needs."""

    tensor: Tensor
    version: int

    def check_unchanged(self) -> None:
        if self.tensor._version != self.version:
            raise RuntimeError(
                f"a recurrent layer's weight of shape {tuple(self.tensor.shape)} was changed in "
                "place, but a second derivative needs its old values; change it after that"
            )


def _unread_weights(call: Call) -> dict[int, _Unread]:
    """By their place among the call's weights."""
    stack, [words], weights = call.stack, call.inputs, call.weights
    is_one_step = stack.layout == ONE_STEP or (
        words.dim() == 3 and words.shape[stack.layout == BY_SENTENCE] == 1
    )
    reads_state = not is_one_step or any(state.requires_grad for state in call.initial)
    places = []
    for number, own in enumerate(directions_of(range(len(weights)), stack.has_biases)):
        if stack.has_biases:
            places += [own.bias_ih, own.bias_hh]
        if number < stack.directions and not words.requires_grad:
            places.append(own.weight_ih)
        if not reads_state:
            places.append(own.weight_hh)
    return {
        i: _Unread(weights[i], weights[i]._version) for i in places if not weights[i].is_inference()
    }
