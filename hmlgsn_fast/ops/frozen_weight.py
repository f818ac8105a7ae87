"""A frozen layer's weight: still a tensor, so the model around it is unchanged, but with no memory.

Torch's functions for its layer run on the packed weights. Any other runs on a plain copy.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from hmlgsn_fast.ops import aten
from hmlgsn_fast.ops.packed import Packed, refuse

_ops = torch.ops.aten
_ALIASES = (_ops.detach.default, _ops.alias.default)
# These need only a tensor's shape and type.
_FACTORIES = (
    *(_ops.new_empty, _ops.new_empty_strided, _ops.new_zeros, _ops.new_ones, _ops.new_full),
    *(_ops.empty_like, _ops.zeros_like, _ops.ones_like, _ops.full_like),
)


class FrozenWeight(Tensor):
    """`packed.plain[index]`; or with no index, a view of one of those."""

    packed: Packed
    index: int | None  # type: ignore[assignment]
    _view: Tensor | None

    @staticmethod
    def __new__(cls, packed: Packed, index: int | None, like: Tensor) -> "FrozenWeight":  # type: ignore[no-untyped-def]
        with torch.inference_mode(False):  # or its views could not be made outside that mode
            weight = Tensor._make_wrapper_subclass(
                cls,
                like.shape,
                like.stride(),
                like.storage_offset(),
                dtype=like.dtype,
                device=torch.device("cpu"),
            )
        weight.packed, weight.index, weight._view = packed, index, like if index is None else None
        return weight

    @property
    def plain(self) -> Tensor:
        return self.packed.plain[self.index] if self.index is not None else self._view  # type: ignore[return-value]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        served = aten.FUNCTIONS.get(func) or _WITHOUT_AN_OPERATOR.get(func)
        if served and (result := served(*args, **kwargs)) is not None:
            return result
        # A trace records a convolution only from inside torch's own kernel.
        if torch.jit.is_tracing():
            args, kwargs = tree_map_only(cls, lambda each: each.plain, (args, kwargs))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        first: Any = args[0] if args else None
        if func in _ALIASES and first.index is not None:
            return FrozenWeight(first.packed, first.index, first)
        if func.overloadpacket in _FACTORIES:
            return func(torch.empty((), dtype=first.dtype).expand(first.shape), *args[1:], **kwargs)
        if func._schema.is_mutable:
            for weight in _written_by(func, args, kwargs):
                weight.packed.before_change()
        plain_args, plain_kwargs = tree_map_only(cls, lambda each: each.plain, (args, kwargs))
        result = func(*plain_args, **plain_kwargs)
        if not isinstance(first, cls) or func._schema.arguments[0].alias_info is None:
            return result
        if func._schema.is_mutable:
            return first
        return tree_map_only(Tensor, lambda view: FrozenWeight(first.packed, None, view), result)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.index is None or self.packed.native is None:
            return self._thawed().__reduce_ex__(protocol)
        return frozen_parameter, (self.packed, self.index, tuple(self.shape))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if self.index is None or self.packed.native is None:
            return self._thawed()
        return frozen_parameter(copy.deepcopy(self.packed, memo), self.index, tuple(self.shape))

    def _thawed(self) -> Tensor:
        values = self.plain.clone()
        return torch.nn.Parameter(values, False) if isinstance(self, torch.nn.Parameter) else values

    def __repr__(self) -> str:  # type: ignore[override]
        return f"FrozenWeight({self.plain!r}, precision={self.packed.precision!r})"


def frozen_parameter(packed: Packed, index: int, shape: tuple[int, ...]) -> Any:
    weight = FrozenWeight(packed, index, torch.empty(shape, dtype=torch.float32, device="meta"))
    return torch.nn.Parameter(weight, requires_grad=False)


def _written_by(func: Any, args: Any, kwargs: dict[str, Any]) -> list[FrozenWeight]:
    arguments = func._schema.arguments
    given = dict(zip((each.name for each in arguments), args, strict=False)) | kwargs
    written = [
        given.get(each.name) for each in arguments if each.alias_info and each.alias_info.is_write
    ]
    return [leaf for leaf in tree_leaves(written) if isinstance(leaf, FrozenWeight)]


def _set_data(weight: Any, values: Tensor) -> Any:
    if not isinstance(weight, FrozenWeight):
        weight.data = values.clone()
    elif getattr(values, "packed", None) is not weight.packed or values.index != weight.index:  # type: ignore[attr-defined]
        if (values.shape, values.dtype) != (weight.shape, weight.dtype):
            refuse("its weights keep their shape and type")
        weight.copy_(values.detach())
    return weight


def _set_requires_grad(weight: FrozenWeight, requires_grad: bool = True) -> FrozenWeight:
    return refuse("it cannot be trained") if requires_grad else weight


def _on_a_copy(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda weight, *args, **kwargs: function(weight.plain.clone(), *args, **kwargs)


_WITHOUT_AN_OPERATOR: dict[Any, Callable[..., Any]] = {
    Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
    Tensor.requires_grad.__set__: _set_requires_grad,  # type: ignore[attr-defined]
    Tensor.requires_grad_: _set_requires_grad,
    Tensor.share_memory_: lambda weight: weight,
    Tensor.data_ptr: lambda weight: weight.plain.data_ptr(),
    **{
        each: _on_a_copy(each)
        for each in (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)
    },
}
