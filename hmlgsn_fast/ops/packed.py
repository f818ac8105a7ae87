"""What the weights of frozen layers share: their matrices, and their copies as plain tensors."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from hmlgsn_fast._support.lazy import lazy
from hmlgsn_fast.ops.route import Route

PRECISIONS = {"float32": torch.float32, "int16": torch.int16, "int8": torch.int8}
_ROOT_OF_2_31 = 46_340
_TINY = torch.finfo(torch.float32).tiny


class Matrix(NamedTuple):
    """Floats; or whole numbers, which stand for `values * scales[:, None] * balance`."""

    values: Any
    scales: Tensor | None = None
    # The inputs are multiplied by it before they are rounded. Each then has the size of its part in
    # the result, whatever its units.
    balance: Tensor | None = None

    @property
    def bits(self) -> int:
        return 0 if self.scales is None else 8 * self.values.itemsize

    def weights(self) -> Tensor:
        weights = self.values if self.scales is None else self.values * self.scales[:, None]
        return weights if self.balance is None else weights * self.balance


def balance_of(weights: Tensor) -> Tensor:
    """For each input of `weights`, [rows, ..., inputs]: its weights' norm, with all rows alike.

    That is rounded to a power of two times the median's, so ordinary weights get only ones.
    """
    squares = weights.double().square().reshape(len(weights), -1, weights.shape[-1]).sum(1)
    norms = (squares / squares.sum(1, keepdim=True).clamp(min=1e-300)).sum(0).sqrt()
    usual = norms[norms > 0].median() if norms.any() else 1
    return (norms / usual).log2().round().clamp(-60, 60).exp2().float()


def quantised(
    weights: Tensor, dtype: torch.dtype, balance: Tensor | None = None, block: int | None = None
) -> Matrix:
    """`weights` are [rows, ..., inputs], and the matrix [rows, all the rest].

    Each `block` of inputs keeps within the norm that csrc/cpu/gemm/integer.h needs.
    """
    rows = weights.double()
    if balance is not None:
        rows = rows / balance
    blocks = rows.split(block or rows.shape[-1], dim=-1)
    norms = torch.cat([each.norm(dim=-1).reshape(len(rows), -1) for each in blocks], dim=1).amax(1)
    room = _ROOT_OF_2_31 - 1 - math.sqrt(blocks[0].shape[-1])
    rows = rows.flatten(1)
    scales = torch.maximum(rows.abs().amax(1) / torch.iinfo(dtype).max, norms / room).clamp(
        min=_TINY
    )
    values = (rows / scales[:, None]).round()
    if dtype is torch.int16:  # so that infinity times a small weight is still infinite
        values = torch.where(values == 0, rows.sign(), values)
    if balance is not None:
        balance = balance.repeat(rows.shape[1] // len(balance))
    return Matrix(values.to(dtype), scales.float(), balance)


class Packed:
    """A layer's weights in the kernels' own layout. That is no format: a pickle is packed anew."""

    kind = "packed"
    native: Any
    precision = "float32"

    @lazy
    def plain(self) -> list[Tensor]:
        """The weights as torch would keep them. They take memory only once something reads them."""
        # A new thread is free of the caller's inference mode, autocast, trace and transforms.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self._unpacked).result()

    def _unpacked(self) -> list[Tensor]:
        raise NotImplementedError

    def before_change(self) -> None:
        """Called before one of `plain` is written to."""
        refuse("its weights cannot be changed")


def precision_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def refuse(what: str) -> NoReturn:
    raise RuntimeError(
        f"this layer is frozen, so {what}; use the model that was frozen, and freeze it again"
    )


def outside_the_graph(function: Callable[..., Any], taken: Route) -> Callable[..., Any]:
    """For a call on packed weights that is not routed to the kernels. Only a compiler's goes on."""
    if not is_dynamo_compiling():
        raise RuntimeError(
            f"a frozen layer cannot take this call, since {taken.reason}; call it on plain tensors "
            "under torch.no_grad(), or use the model that was frozen"
        )
    return torch.compiler.disable(function)
