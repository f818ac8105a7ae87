"""The fused multi-width convolution: public function, autograd wrapper and operators."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.ops import dispatch, modes
from hmlgsn_fast.ops.backends import torch as torch_backend
from hmlgsn_fast.ops.checks import check_filters, check_words, checked_parameters
from hmlgsn_fast.ops.lengths import Lengths, checked_lengths
from hmlgsn_fast.ops.library import define, eager_apply, vmap_by_loop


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
    biases = [] if biases is None else list(biases)
    return conv_max(x, list(weights), biases, checked_lengths(lengths, x), activation, backend)[0]


def conv_max(
    x: Tensor,
    weights: list[Tensor],
    biases: list[Tensor],
    lengths: Tensor | None,
    activation: str,
    backend: str,
) -> tuple[Tensor, Tensor]:
    """Output and winner, for checked `x` and `lengths`. The CPU kernels take packed words too."""
    check_choice("activation", activation, reference.ACTIVATIONS)
    check_choice("backend", backend, dispatch.BACKENDS)
    check_filters(x, weights, biases)
    x, parameters = checked_parameters(x, weights + biases)
    weights, biases = parameters[: len(weights)], parameters[len(weights) :]
    if lengths is not None and lengths.device != x.device:
        lengths = lengths.to(x.device, non_blocking=x.is_cuda)

    if backend == "reference" or modes.needs_torch_forward():
        return reference.conv_max_with_winner(x, weights, biases, lengths, activation)
    eager = modes.is_eager(x, *parameters)
    if eager and not modes.needs_gradient((x, *parameters)):
        arguments = (x, weights, biases, lengths, activation, backend)
        return modes.profiled("hmlgsn::conv_max", _forward, *arguments)
    if eager or modes.is_transformed():
        apply = _eager_apply if eager else ConvMax.apply
        return apply(x, lengths, activation, backend, len(weights), *parameters)
    return _forward_op(x, weights, biases, lengths, activation, backend)


class ConvMax(torch.autograd.Function):
    """Beyond its inputs, backward keeps only the output and one byte for each of its values."""

    @staticmethod
    def forward(
        x: Tensor,
        lengths: Tensor | None,
        activation: str,
        backend: str,
        widths: int,
        *parameters: Tensor,
    ) -> tuple[Tensor, Tensor]:
        run = _forward if modes.is_eager(x, *parameters) else _forward_op
        with modes.below_autograd():
            return run(x, parameters[:widths], parameters[widths:], lengths, activation, backend)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        x, lengths, ctx.activation, ctx.backend, widths, *parameters = inputs
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, *output, lengths, *parameters[:widths])

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if grad_out is None:
            return (None,) * len(ctx.needs_input_grad)
        x, out, winner, lengths, *weights = ctx.saved_tensors
        need_x, needs = ctx.needs_input_grad[0], ctx.needs_input_grad[5:]
        arguments = (grad_out, x, weights, out, winner, lengths, ctx.activation, need_x, any(needs))
        if modes.needs_torch_backward(grad_out):
            grad_x, grad_weights, grad_biases = torch_backend.conv_max_backward(*arguments)
        else:
            run = _backward if modes.is_eager(grad_out, x, *weights) else _backward_op
            grad_x, grad_weights, grad_biases = run(*arguments, ctx.backend)
        grads = [*grad_weights, *grad_biases]
        wanted = (grads[i] if need else None for i, need in enumerate(needs))
        return grad_x if need_x else None, None, None, None, None, *wanted

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Any, int]:
        if in_dims[0] is None or any(dim is not None for dim in in_dims[2:]):
            return vmap_by_loop(ConvMax.apply, info.batch_size, in_dims, *args)
        # With shared weights, the mapped dimension is just more sentences.
        x, lengths = args[0].movedim(in_dims[0], 0), args[1]
        if lengths is not None:
            lengths = lengths if in_dims[1] is None else lengths.movedim(in_dims[1], 0)
            lengths = lengths.expand(x.shape[:2]).flatten().contiguous()
        outputs = ConvMax.apply(x.flatten(0, 1), lengths, *args[2:])
        return tuple(output.unflatten(0, x.shape[:2]) for output in outputs), 0


_eager_apply = eager_apply(ConvMax)


def _kernels(backend: str, x: Tensor, weight: Tensor) -> ModuleType:
    module = dispatch.kernels(backend, x.device)
    # Only the CPU kernels know packed words; no other backend is given an empty tensor.
    return module if x.dim() == 2 or (x.numel() and weight.numel()) else torch_backend


def _forward(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    activation: str,
    backend: str,
) -> tuple[Tensor, Tensor]:
    return _kernels(backend, x, weights[0]).conv_max_forward(
        x, weights, biases, lengths, activation
    )


def _backward(
    grad_out: Tensor, x: Tensor, weights: Sequence[Tensor], *rest: Any
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    *arguments, backend = rest
    kernels = _kernels(backend, x, weights[0])
    grad_x, grad_weights, grad_biases = kernels.conv_max_backward(grad_out, x, weights, *arguments)
    return x.new_empty(0) if grad_x is None else grad_x, grad_weights, grad_biases


def _forward_fake(x: Tensor, weights: Sequence[Tensor], *_: Any) -> tuple[Tensor, Tensor]:
    shape = (*x.shape[:-1], weights[0].shape[0])
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.uint8)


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


def _forward_autograd(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    activation: str,
    backend: str,
) -> tuple[Tensor, Tensor]:
    arguments = (x, lengths, activation, backend, len(weights), *weights, *biases)
    if modes.needs_gradient((x, *weights, *biases)):
        return ConvMax.apply(*arguments)
    with modes.below_autograd():
        return _forward_op(x, weights, biases, lengths, activation, backend)


_forward_op = define(
    "conv_max(Tensor x, Tensor[] weights, Tensor[] biases, Tensor? lengths, str activation, "
    "str backend) -> (Tensor, Tensor)",
    _forward,
    _forward_fake,
    _forward_autograd,
)
_backward_op = define(
    "conv_max_backward(Tensor grad_out, Tensor x, Tensor[] weights, Tensor out, Tensor winner, "
    "Tensor? lengths, str activation, bool need_x, bool need_weights, str backend) "
    "-> (Tensor, Tensor[], Tensor[])",
    _backward,
    _backward_fake,
)
