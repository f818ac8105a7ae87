"""Weights that were packed once, for inference, and the calls that read them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from hmlgsn_fast.ops import route
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.lengths import is_readable, lengths_for

PRECISIONS = {"float32": torch.float32, "int16": torch.int16, "int8": torch.int8}
_ROOT_OF_2_31 = 46_340


class PackedFilters:
    """A convolution's. They are packed again wherever a pickle is opened."""

    def __init__(self, weights: Sequence[Tensor], biases: Sequence[Tensor], options: Any) -> None:
        copies = ([t.detach().clone() for t in tensors] for tensors in (weights, biases))
        self._arguments = (*copies, tuple(options))
        self.forward = cpu.native().freeze_conv(*self._arguments).forward

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedFilters, self._arguments


class PackedStack:
    """A stack's, as `rnn.Stack` describes it. A matrix of integers has a scale for each row."""

    def __init__(self, stack: Any, weights: Sequence[Tensor], scales: Sequence[Any]) -> None:
        """`weights` are torch's four for each direction, and `scales` as many, or none."""
        self._stack, self._scales, self.dtype = tuple(stack), list(scales), weights[0].dtype
        self._biases = [weight.detach().clone() for weight in weights if weight.dim() == 1]
        bits = 8 * self.dtype.itemsize if scales else 0
        floats = [weight.detach().float() for weight in weights]
        self._native = cpu.native().freeze_rnn(self._stack, floats, bits, self._scales)
        self.forward = self._native.forward

    def __reduce__(self) -> tuple[Any, ...]:
        """The packed copy is the only one, and its layout is no format."""
        matrices = [matrix.to(self.dtype) for matrix in self._native.unpack(self._biases[0])]
        pairs = range(0, len(matrices), 2)
        weights = [w for i in pairs for w in (*matrices[i : i + 2], *self._biases[i : i + 2])]
        return PackedStack, (self._stack, weights, self._scales)


def pack_stack(stack: Any, weights: Sequence[Tensor], dtype: torch.dtype) -> PackedStack:
    if dtype.is_floating_point:
        return PackedStack(stack, weights, [])
    pairs = [quantised(w.detach(), dtype) if w.dim() == 2 else (w, None) for w in weights]
    return PackedStack(stack, *zip(*pairs, strict=True))


def quantised(matrix: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Whole numbers, and a scale for each row, within the norm that gemm/integer.h needs."""
    rows, room = matrix.double(), _ROOT_OF_2_31 - 1 - math.sqrt(matrix.shape[1])
    scales = torch.maximum(rows.abs().amax(1) / torch.iinfo(dtype).max, rows.norm(dim=1) / room)
    scales = scales.clamp(min=torch.finfo(torch.float32).tiny)
    values = (rows / scales[:, None]).round()
    if dtype is torch.int16:  # so that infinity times a small weight is still infinite
        values = torch.where(values == 0, rows.sign(), values)
    return values.to(dtype), scales.float()


def call(forward: Callable[..., Any], words: Any, lengths: Any, initial: Any, *rest: Any) -> Any:
    """Calls `forward` with these arguments, on the straight route: a frozen layer has no other."""
    taken = route.choose((*words, *initial))
    if taken != route.KERNEL and is_dynamo_compiling():
        return torch.compiler.disable(call)(forward, words, lengths, initial, *rest)
    if taken == route.FUNCTION:
        raise RuntimeError(
            "a frozen layer has no gradient, but its input needs one; call it under "
            "torch.no_grad(), or use the model that was frozen"
        )
    if taken != route.KERNEL:
        raise RuntimeError(
            "a frozen layer takes only plain tensors, and cannot be traced, exported or "
            "transformed; use the model that was frozen"
        )
    if is_readable(lengths) and not (route.in_profiler() or route.in_autocast()):
        try:
            return forward(words, lengths, initial, *rest)
        except cpu.Misfit:
            pass  # The checks say why.
    if route.in_autocast():
        words, initial = ([t.float() for t in tensors] for tensors in (words, initial))
    lengths = lengths_for(words[0], lengths)
    try:
        with torch.profiler.record_function("hmlgsn::frozen_forward"):
            return forward(words, lengths, initial, *rest)
    except cpu.Misfit as error:
        given = (f"{tuple(t.shape)} of {t.dtype} on {t.device}" for t in (*words, *initial))
        raise ValueError(f"the frozen layer cannot take {', '.join(given)}: {error}") from None
