"""Runs a convolution's call, by the route that it is given."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.ops import dispatch, route, switch, torch_state
from hmlgsn_fast.ops.autocast import Autocast
from hmlgsn_fast.ops.backends import cpu, operators
from hmlgsn_fast.ops.backends import torch as torch_backend
from hmlgsn_fast.ops.checks import check_alike, check_filters, check_words
from hmlgsn_fast.ops.conv.autograd import differentiable
from hmlgsn_fast.ops.conv.call import Call, Filters, Options, in_type
from hmlgsn_fast.ops.conv.packed import PackedFilters
from hmlgsn_fast.ops.lengths import Lengths, for_cpu_kernels, lengths_for
from hmlgsn_fast.ops.packed import outside_the_graph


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
    return convolve(Filters(list(weights), biases, Options(activation), backend), x, lengths)[0]


def convolve(
    filters: Filters, x: Tensor, lengths: Lengths, need_winner: bool = False
) -> tuple[Tensor, Any]:
    """The output, and the winners if they are needed."""
    lower = torch_state.autocast_dtype(x) if torch_state.in_autocast() else None
    if is_packed := type(filters.weights) is PackedFilters:
        taken = route.choose((x,), "cpu", route.PACKED)
    else:
        tensors = (x, *filters.weights, *filters.biases)
        taken = route.choose(tensors, filters.backend, COVERAGE[filters.options.pool])
    if taken.kernels is cpu:
        need_winner |= taken.way == route.FUNCTION
        autocast = None
        if lower and x.dtype is not torch.float64:
            autocast = Autocast(lower, result=torch.float32 if is_packed else lower)
        call = Call(filters, x, for_cpu_kernels(x, lengths), need_winner, autocast)
    elif is_packed:
        return outside_the_graph(convolve, taken)(filters, x, lengths, need_winner)
    else:
        if lower:
            filters, x = in_type(lower, filters, x)
        call = _checked(filters, x, lengths)
        if taken.kernels is not None and is_empty(call):
            taken = route.choose(tensors, "reference", COVERAGE[filters.options.pool])

    if taken.way == route.KERNEL:
        return taken.kernels.conv_forward(call)
    if taken.way == route.FUNCTION:
        return differentiable(taken.kernels, call)
    if taken.way == route.OPERATOR:
        return operators.conv_forward(call)
    with switch.plain_torch(taken):
        return torch_backend.conv_forward(call)


def _on_gpu(backend: str, x: Tensor) -> ModuleType | None:
    kernels = dispatch.kernels(backend, x.device)
    return kernels if kernels is not torch_backend else None


def is_empty(call: Call) -> bool:
    """A GPU's kernels cannot be launched on nothing."""
    return not (call.x.numel() and call.filters.weights[0].numel())


# By what the max is over.
COVERAGE = {
    "widths": route.Coverage(elsewhere=_on_gpu),
    "words": route.Coverage(),
    "nothing": route.Coverage(),
}


def _checked(filters: Filters, x: Tensor, lengths: Lengths) -> Call:
    check_choice("activation", filters.options.activation, reference.ACTIVATIONS)
    check_choice("backend", filters.backend, dispatch.BACKENDS)
    lengths = lengths_for(x, lengths)
    check_filters(x, filters.weights, filters.biases, compete=filters.options.pool == "widths")
    check_alike(x, [*filters.weights, *filters.biases])
    return Call(filters, x, lengths, need_winner=True)
