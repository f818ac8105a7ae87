"""Convolutions of several widths: one operator, with three endings.

A backend has `conv_forward(x, weights, biases, lengths, options, need_winner)`, which gives the
output and the winners, and `conv_backward`. The GPU backends have only the max over widths.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.ops import dispatch, frozen, route
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.backends import torch as torch_backend
from hmlgsn_fast.ops.checks import check_filters, check_words, checked_parameters
from hmlgsn_fast.ops.lengths import Lengths, is_readable, lengths_for
from hmlgsn_fast.ops.library import define, direct_apply

PADDINGS: tuple[str, ...] = ("valid", "same")


class Options(NamedTuple):
    activation: str
    # What the max is over: "widths", "words", or "nothing", which leaves the widths side by side.
    pool: str = "widths"
    padding: str = "same"


class Filters(NamedTuple):
    """All that a layer computes from. There is a bias for each width, or none."""

    weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    options: Options
    backend: str
    packed: Any = None  # in place of all the rest, if the layer is frozen


def multi_width_conv_max(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor] | None = None,
    lengths: Lengths = None,
    *,
    activation: str = "tanh",
    backend: str = "auto",
) -> Tensor:
    """For each word and group, the largest activation among convolutions of several widths.

    Args:
        x: word vectors, [sentences, positions, features].
        weights: one [groups, features, width] tensor per odd width, as in `nn.Conv1d`.
        biases: one [groups] tensor per width.
        lengths: the words in each sentence. What lies beyond is never read, and gives zeros.
        activation: "tanh", "relu" or "identity".
        backend: "auto", "cpu", "cuda", "triton" or "reference".

    Returns:
        [sentences, positions, groups]
    """
    check_words(x)
    check_choice("activation", activation, reference.ACTIVATIONS)
    biases = [] if biases is None else list(biases)
    return convolve(Filters(list(weights), biases, Options(activation), backend), x, lengths)[0]


def convolve(
    filters: Filters, x: Tensor, lengths: Lengths, need_winner: bool = False
) -> tuple[Tensor, Any]:
    """The output, and the winners if they are needed. The CPU kernels take unpadded words too."""
    weights, biases, options, backend, packed = filters
    if packed is not None:
        return frozen.call(packed.forward, (x,), lengths, (), need_winner)
    taken = route.choose((x, *weights, *biases))
    on_cpu = taken in route.EAGER and dispatch.is_cpu(backend, x)
    if on_cpu and is_readable(lengths) and not route.in_autocast():
        try:
            return _run(taken, cpu.conv_forward, filters, x, lengths, need_winner)
        except cpu.Misfit:
            pass  # The checks say why.

    check_choice("activation", options.activation, reference.ACTIVATIONS)
    check_choice("backend", backend, dispatch.BACKENDS)
    lengths = lengths_for(x, lengths)
    check_filters(x, weights, biases, compete=options.pool == "widths")
    x, parameters = checked_parameters(x, [*weights, *biases])
    weights, biases = parameters[: len(weights)], parameters[len(weights) :]
    # Of the other endings, a compiler makes more on a GPU from torch's own operators.
    only_torch = options.pool != "widths" and not x.is_cpu and backend == "auto"
    if taken == route.OPERATOR and backend != "reference" and not only_torch:
        return _forward_op(x, weights, biases, lengths, *options, backend)
    kernels = torch_backend if taken == route.TORCH else _kernels(backend, x, weights, options)
    if kernels is torch_backend:
        return kernels.conv_forward(x, weights, biases, lengths, options)
    filters = Filters(weights, biases, options, backend)
    return _run(taken, kernels.conv_forward, filters, x, lengths, need_winner)


def _run(
    taken: str, forward: Callable[..., Any], filters: Filters, x: Tensor, lengths: Any, winner: bool
) -> tuple[Tensor, Any]:
    weights, biases, options, backend, _ = filters
    if taken == route.KERNEL:
        return forward(x, weights, biases, lengths, options, winner)
    out, winners = _apply(forward, options, backend, len(weights), lengths, x, *weights, *biases)
    # The caller may change pooled values in place, as it could the result of `torch.cat`.
    return out.clone() if options.pool == "words" else out, winners


def _kernels(backend: str, x: Tensor, weights: Sequence[Tensor], options: Options) -> ModuleType:
    if backend == "reference" or not len(weights[0]):
        return torch_backend
    if options.pool != "widths":
        return cpu if dispatch.is_cpu(backend, x) else torch_backend
    kernels = dispatch.kernels(backend, x.device)
    return kernels if kernels is cpu or x.numel() else torch_backend


class _Conv(torch.autograd.Function):
    """Beyond its inputs, backward keeps only the output and the winners."""

    @staticmethod
    def forward(
        ctx: Any,
        forward: Callable[..., Any],
        options: Options,
        backend: str,
        widths: int,
        lengths: Tensor | None,
        x: Tensor,
        *parameters: Tensor,
    ) -> tuple[Tensor, Tensor | None]:
        weights = parameters[:widths]
        out, winner = forward(x, weights, parameters[widths:], lengths, options, True)
        ctx.options, ctx.backend = options, backend
        ctx.set_materialize_grads(False)
        kept = None if options.activation == "identity" else out
        ctx.save_for_backward(kept, winner, lengths, x, *weights)
        return out, winner

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if grad_out is None:
            return (None,) * len(ctx.needs_input_grad)
        out, winner, lengths, x, *weights = ctx.saved_tensors
        need_x, *needs = ctx.needs_input_grad[5:]
        tensors = (grad_out, x, weights, grad_out if out is None else out, winner, lengths)
        taken = route.choose_backward([grad_out], [x, *weights])
        if taken == route.OPERATOR:
            results = _backward_op(*tensors, *ctx.options, need_x, any(needs), ctx.backend)
        else:
            kernels = _kernels(
                "reference" if taken == route.TORCH else ctx.backend, x, weights, ctx.options
            )
            results = kernels.conv_backward(*tensors, ctx.options, need_x, any(needs))
        grads = [results[0], *results[1], *results[2]]
        return *[None] * 5, *(grads[i] if need else None for i, need in enumerate([need_x, *needs]))


_apply = direct_apply(_Conv)


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    x, weights, biases, lengths, *names, backend = arguments
    options = Options(*names)
    kernels = _kernels(backend, x, weights, options)
    out, winner = kernels.conv_forward(x, weights, biases, lengths, options, True)
    return out.contiguous(), _forward_fake(*arguments)[1] if winner is None else winner.contiguous()


def _forward_fake(x: Tensor, weights: Sequence[Tensor], *rest: Any) -> tuple[Tensor, Tensor]:
    _, lengths, _, pool, _, _ = rest
    if pool == "widths":
        shape = (*x.shape[:-1], weights[0].shape[0])
        return x.new_empty(shape), x.new_empty(shape, dtype=torch.uint8)
    rows = x.shape[:-1] if pool == "nothing" else (x if lengths is None else lengths).shape[:1]
    out = x.new_empty((*rows, sum(weight.shape[0] for weight in weights)))
    return out, x.new_empty(out.shape if pool == "words" else 0, dtype=torch.int64)


def _forward_autograd(*arguments: Any) -> tuple[Tensor, Tensor]:
    def forward(*given: Any) -> tuple[Tensor, Tensor]:
        with route.below_autograd():
            return _forward_op(*given[:4], *names, backend)

    x, weights, biases, lengths, *names, backend = arguments
    taken = route.FUNCTION if route.needs_gradient((x, *weights, *biases)) else route.KERNEL
    return _run(
        taken, forward, Filters(weights, biases, Options(*names), backend), x, lengths, True
    )


def _backward(*arguments: Any) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    tensors, options, (*needs, backend) = arguments[:6], Options(*arguments[6:9]), arguments[9:]
    _, x, weights, *_ = tensors
    grad_x, *others = _kernels(backend, x, weights, options).conv_backward(
        *tensors, options, *needs
    )
    return x.new_empty(0) if grad_x is None else grad_x, *others


def _backward_fake(
    grad_out: Tensor, x: Tensor, weights: Sequence[Tensor], *rest: Any
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    need_x, need_weights, _ = rest[-3:]
    wanted = weights if need_weights else []
    return (
        x.new_empty(x.shape if need_x else 0),
        [weight.new_empty(weight.shape) for weight in wanted],
        [weight.new_empty(weight.shape[0]) for weight in wanted],
    )


_forward_op = define(
    "conv(Tensor x, Tensor[] weights, Tensor[] biases, Tensor? lengths, str activation, str pool, "
    "str padding, str backend) -> (Tensor, Tensor)",
    _forward,
    _forward_fake,
    _forward_autograd,
)
_backward_op = define(
    "conv_backward(Tensor grad_out, Tensor x, Tensor[] weights, Tensor out, Tensor? winner, "
    "Tensor? lengths, str activation, str pool, str padding, bool need_x, bool need_weights, "
    "str backend) -> (Tensor, Tensor[], Tensor[])",
    _backward,
    _backward_fake,
)
