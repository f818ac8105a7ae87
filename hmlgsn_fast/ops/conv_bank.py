"""Convolutions of several widths, side by side, with or without a max over words."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hmlgsn_fast import reference
from hmlgsn_fast.ops import dispatch, modes
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.checks import checked_parameters
from hmlgsn_fast.ops.library import torch_gradients

PADDINGS: tuple[str, ...] = ("valid", "same")

# From [sentences, features, positions] to [sentences, filters, windows], as `nn.Conv1d`.
Convolution = Callable[[Tensor], Tensor]


def conv_bank(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    *,
    padding: str,
    activation: str,
    pool: str | None,
    backend: str,
) -> Tensor:
    """`reference.conv_bank` for checked arguments. There is a bias for each width, or none."""
    for i, weight in enumerate(weights):  # a module's parameters can be replaced by anything
        bias_fits = not biases or biases[i].shape == weight.shape[:1]
        if weight.dim() != 3 or weight.shape[1] != x.shape[2] or 0 in weight.shape or not bias_fits:
            raise ValueError(
                f"convs[{i}] must have a weight of [filters, {x.shape[2]}, width] and a bias for "
                f"each filter, but its weight is {tuple(weight.shape)}"
            )
    x, parameters = checked_parameters(x, [*weights, *biases])
    weights, biases = parameters[: len(weights)], parameters[len(weights) :]
    options: dict[str, Any] = {"padding": padding, "activation": activation, "pool": pool}
    if backend == "reference":
        return reference.conv_bank(x, weights, biases, lengths, **options)
    if not _is_fused(x, parameters, backend):
        return _torch_bank(x, weights, biases, lengths, options)
    lengths = None if lengths is None else lengths.cpu()
    if modes.needs_gradient((x, *parameters)):
        return ConvBank.apply(x, lengths, options, len(weights), *parameters)
    arguments = (x, weights, biases, lengths, activation, *_ending(options))
    return modes.profiled("hmlgsn::conv_bank", cpu.conv_max_forward, *arguments)[0]


def _is_fused(x: Tensor, parameters: Sequence[Tensor], backend: str) -> bool:
    if not modes.is_eager(x, *parameters) or modes.needs_torch_forward():
        return False
    return (x.is_cpu or backend != "auto") and dispatch.kernels(backend, x.device) is cpu


def _ending(options: dict[str, Any]) -> tuple[str, bool]:
    return options["pool"] or "nothing", options["padding"] == "valid"


class ConvBank(torch.autograd.Function):
    """Beyond its inputs, backward keeps only the output, and the winning windows if it pools."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        lengths: Tensor | None,
        options: dict[str, Any],
        widths: int,
        *parameters: Tensor,
    ) -> Tensor:
        weights, biases = parameters[:widths], parameters[widths:]
        out, winner = cpu.conv_max_forward(
            x, weights, biases, lengths, options["activation"], *_ending(options)
        )
        ctx.options, ctx.widths = options, widths
        # The caller may change pooled values in place, as it could the result of `torch.cat`.
        kept = (
            None if options["activation"] == "identity" else out.clone() if options["pool"] else out
        )
        ctx.save_for_backward(x, kept, winner, lengths, *parameters)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, out, winner, lengths, *parameters = ctx.saved_tensors
        options, widths = ctx.options, ctx.widths
        need_x, needs = ctx.needs_input_grad[0], ctx.needs_input_grad[4:]
        if modes.needs_torch_backward(grad_out) or not modes.is_eager(grad_out):

            def forward(x: Tensor, *given: Tensor) -> tuple[Tensor]:
                return (_torch_bank(x, given[:widths], given[widths:], lengths, options),)

            grad_x, *grads = torch_gradients(forward, [x, *parameters], [grad_out])
        else:
            tensors = (grad_out, x, parameters[:widths], grad_out if out is None else out, winner)
            grad_x, grad_weights, grad_biases = cpu.conv_max_backward(  # type: ignore[assignment]
                *tensors, lengths, options["activation"], need_x, any(needs), *_ending(options)
            )
            grads = grad_weights + grad_biases
        wanted = (grads[i] if need else None for i, need in enumerate(needs))
        return grad_x if need_x else None, None, None, None, *wanted


def _torch_bank(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    options: dict[str, Any],
) -> Tensor:
    convs = [
        partial(_conv1d, weight=w, bias=biases[i] if biases else None, padding=options["padding"])
        for i, w in enumerate(weights)
    ]
    return call_convs(x, convs, [weight.shape[2] for weight in weights], lengths, **options)


def call_convs(
    x: Tensor,
    convs: Sequence[Convolution],
    widths: Sequence[int],
    lengths: Tensor | None,
    *,
    padding: str,
    activation: str,
    pool: str | None,
) -> Tensor:
    """The same in plain torch, from convolutions that apply `padding` themselves."""
    positions = x.shape[1]
    if not torch.jit.is_tracing() and positions == 0:  # conv1d refuses this
        x, lengths = functional.pad(x, (0, 0, 0, 1)), torch.zeros(x.shape[0], dtype=torch.int64)
    # A recorded graph must suit every T, so it always makes room for the widest window.
    eager = modes.is_eager()
    if lengths is None and not eager:
        lengths = torch.full((x.shape[0],), positions, device=x.device)
    if lengths is not None:
        lengths = lengths.to(x.device).clamp(0, positions)
    words = reference.without_padding(x, lengths).transpose(1, 2)
    per_width = []
    for conv, width in zip(convs, widths, strict=True):
        span = width if padding == "valid" else 1
        room = max(span - words.shape[2], 0) if eager else span - 1
        sums = conv(functional.pad(words, (0, room)) if room else words)
        if lengths is not None:
            windows = (lengths - span + 1).clamp(min=1)[:, None, None]
            real = torch.arange(sums.shape[2], device=x.device) < windows
            sums = torch.where(real, sums, 0 if pool is None else -torch.inf)
        if pool is None:
            per_width.append(functional.pad(sums, (0, positions - sums.shape[2])))
        else:
            per_width.append(sums.max(dim=2, keepdim=True).values)
    # Every activation is monotonic and keeps zero, so it can come last.
    sums = torch.cat(per_width, dim=1)
    if lengths is not None:
        sums = torch.where(lengths[:, None, None] > 0, sums, 0)
    sums = sums.transpose(1, 2).contiguous() if pool is None else sums.squeeze(2)
    return reference.ACTIVATIONS[activation](sums)


def _conv1d(words: Tensor, weight: Tensor, bias: Tensor | None, padding: str) -> Tensor:
    if padding == "same":
        width = weight.shape[2]
        words = functional.pad(words, ((width - 1) // 2, width // 2))
    return functional.conv1d(words, weight, bias)
