"""`freeze`: a copy of a model for inference, whose layers hold weights that were packed once."""

import copy
import logging
from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeVar

import torch
from torch import Tensor, nn

from hmlgsn_fast import cells
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.nn import torch_rnn
from hmlgsn_fast.nn.attributes import is_plain
from hmlgsn_fast.nn.conv_bank import ConvBank
from hmlgsn_fast.nn.convolutions import Convolutions
from hmlgsn_fast.nn.group_cnn import GroupCNN
from hmlgsn_fast.nn.recurrent import BiGRU, Recurrent
from hmlgsn_fast.ops import dispatch, frozen, rnn
from hmlgsn_fast.ops.conv import Filters
from hmlgsn_fast.ops.rnn_layer import Layer

Model = TypeVar("Model", bound=nn.Module)
_log = logging.getLogger("hmlgsn_fast")


def freeze(model: Model, precision: str = "float32") -> Model:
    """A copy of `model` for inference on a CPU, with the same calls and results, but faster.

    In it every GRU, LSTM and cell, and each of this library's layers, holds packed weights. They
    cannot be read, changed or trained; `model` is left as it was. The "hmlgsn_fast" logger names
    each layer that was frozen at INFO, and each that was left, and why, at WARNING.

    Args:
        model: any module.
        precision: of the recurrent layers' products: "float32", "int16", or "int8", which stores
            only the weights so. Gates, states and convolutions stay float32.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, not {type(model).__name__}")
    check_choice("precision", precision, frozen.PRECISIONS)
    dispatch.kernels("cpu", torch.device("cpu"))  # raises if there are none
    model = _copied(model).eval().requires_grad_(False)
    layers = [each for each in model.named_modules() if isinstance(each[1], _LAYERS)]
    packed = set()
    for name, layer in layers:
        label = f"{name or 'the model'} ({type(layer).__name__})"
        if reason := _reason_to_leave(layer, precision):
            _log.warning("left %s: %s", label, reason)
        else:
            packed |= {*layer.parameters()}
            _FROZEN[type(layer)]._take_over(layer, precision)
            packed -= {*layer.parameters()}
            _log.info("froze %s", label)
    for name, values in model.named_parameters():
        if values in packed:
            _log.warning("%s was shared with a frozen layer, which will not see it change", name)
    if not layers:
        _log.warning("froze nothing: there is no recurrent layer, GroupCNN or ConvBank")
    return model


def _copied(model: Model) -> Model:
    """`deepcopy` refuses what a module keeps of a computation, such as a pruned weight."""
    held = (value for module in model.modules() for value in vars(module).values())
    kept = (t for value in held for t in (value if isinstance(value, tuple | list) else [value]))
    memo = {id(t): t.detach().clone() for t in kept if isinstance(t, Tensor) and not t.is_leaf}
    return copy.deepcopy(model, memo)


def _weight_names(layer: Any) -> list[str]:
    if isinstance(layer, nn.RNNCellBase):
        return ["weight_ih", "weight_hh", "bias_ih", "bias_hh"][: 4 if layer.bias else 2]
    names = vars(layer).get("_flat_weights_names") or vars(layer).get("_names", [])
    return [name for name in names if layer.bias or name.startswith("weight")]


def _reason_to_leave(layer: Any, precision: str) -> str | None:
    if isinstance(layer, _Frozen):
        return "it is frozen already"
    if layer._forward_pre_hooks or not {*_weight_names(layer)} <= layer._parameters.keys():
        return "a parametrisation, a hook or a wrapper may set its weights; fold that in first"
    if type(layer) not in _FROZEN or "forward" in vars(layer) or vars(layer).get("proj_size"):
        return "there is no kernel for its class, its forward or its projections"
    if not all(is_plain(conv, nn.Conv1d, nn.Conv2d) for conv in getattr(layer, "convs", ())):
        return "one of its convolutions has hooks, global or its own, or another forward"
    if not all(p.is_cpu and p.dtype is torch.float32 for p in layer.parameters()):
        return "only float32 on a CPU is frozen"
    if precision != "float32" and not all(p.isfinite().all() for p in layer.parameters()):
        return "a weight is not finite"
    return None


class _Frozen(nn.Module):
    """Pickles name the classes below. `_gone` are the attributes that `_packed` stands for."""

    _packed: Any
    _gone: frozenset[str]

    @classmethod
    def _take_over(cls, layer: Any, precision: str) -> None:
        packed = cls._pack(layer, frozen.PRECISIONS[precision])
        state, gone = vars(layer), frozenset({*_weight_names(layer), *_HOLDERS_OF_WEIGHTS})
        for name in gone:
            for names in (state, layer._parameters, layer._modules):
                names.pop(name, None)
        state.update(_packed=packed, _gone=gone, _precision=precision)
        layer.__class__ = cls

    @classmethod
    def _pack(cls, layer: Any, dtype: torch.dtype) -> Any:
        raise NotImplementedError

    def _refuse(self, what: str, error: type[Exception] = RuntimeError) -> NoReturn:
        raise error(
            f"this {type(self).__name__} is frozen, so {what}; use the model that was frozen, and "
            "freeze it again"
        )

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_gone", ()):
            self._refuse(f"its {name} cannot be read or changed", AttributeError)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._gone or name in ("activation", "padding", "pool", "backend"):
            self._refuse(f"its {name} cannot be changed")
        nn.Module.__setattr__(self, name, value)

    def train(self, mode: bool = True) -> Self:
        return self._refuse("it cannot be trained") if mode else super().train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        return self.train(requires_grad)

    def reset_parameters(self) -> None:
        self._refuse("its weights cannot be changed")

    def flatten_parameters(self) -> None:
        """Models call this before each call."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        moved = fn(torch.empty(1, dtype=torch.float32, device="cpu"))
        if not moved.is_cpu or moved.dtype is not torch.float32:
            self._refuse("it stays float32, on the CPU")
        return self

    def _save_to_state_dict(self, *_: Any) -> None:
        self._refuse("it has no state_dict, though it can be pickled whole")

    def _load_from_state_dict(self, *_: Any) -> None:
        self._refuse("it cannot load weights")

    def __getstate__(self) -> dict[str, Any]:
        return nn.Module.__getstate__(self)  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, frozen={self._precision!r}"


class _FrozenConvolutions(_Frozen, Convolutions):
    @classmethod
    def _pack(cls, layer: Any, dtype: torch.dtype) -> frozen.PackedFilters:
        return frozen.PackedFilters(layer.weights, layer.biases, layer._conv_options())

    def _kernel_filters(self) -> Filters:
        return Filters((), (), None, "cpu", self._packed)  # type: ignore[arg-type]


class FrozenGroupCNN(_FrozenConvolutions, GroupCNN):
    pass


class FrozenConvBank(_FrozenConvolutions, ConvBank):
    pass


class FrozenRecurrent(_Frozen, Recurrent):
    @classmethod
    def _pack(cls, layer: Any, dtype: torch.dtype) -> frozen.PackedStack:
        stack = rnn.Stack(layer.cell, "states", 1, 1 + layer.bidirectional)
        return frozen.pack_stack(stack, layer.weights, dtype)

    def _kernel_layer(self) -> Layer:
        return Layer((), self.cell, "cpu", self._packed)


class FrozenBiGRU(FrozenRecurrent, BiGRU):
    pass


class _FrozenTorch(_Frozen):
    """One of torch's own layers or cells."""

    _cell: cells.Cell

    @classmethod
    def _pack(cls, layer: Any, dtype: torch.dtype) -> frozen.PackedStack:
        weights = [getattr(layer, name) for name in _weight_names(layer)]
        if isinstance(layer, nn.RNNBase):
            weights = torch_rnn.flat_weights(layer)
        directions = 2 if getattr(layer, "bidirectional", False) else 1
        stack = rnn.Stack(cls._cell.name, "states", 0, directions)
        return frozen.pack_stack(stack, weights if layer.bias else rnn.with_biases(weights), dtype)


class _FrozenStack(_FrozenTorch):
    def forward(self, input: Any, hx: Any = None) -> Any:
        """As torch's, with `input` and `hx`."""
        return torch_rnn.as_torch(self, input, hx, _run) or self._refuse(
            "it takes only tensors on the CPU, with states of as many dimensions", ValueError
        )


def _run(
    layer: Any, cell: cells.Cell, x: Tensor, batch_sizes: Any, initial: Any, batch_first: bool
) -> Any:
    words, layout, is_transposed = rnn.arranged(x, batch_first)
    wanted = (batch_sizes, "states", cell.states, layout)
    results = frozen.call(layer._packed.forward, (words,), None, initial, *wanted)
    return [results[0].transpose(0, 1), *results[1:]] if is_transposed else results


class FrozenGRU(_FrozenStack, nn.GRU):  # type: ignore[misc]
    _cell = cells.GRU


class FrozenLSTM(_FrozenStack, nn.LSTM):  # type: ignore[misc]
    _cell = cells.LSTM


class _FrozenCell(_FrozenTorch):
    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """As torch's, with `input` and `hx`."""
        others = self._cell.states - 1
        initial = () if hx is None else hx if others else (hx,)
        if unbatched := input.dim() == 1:
            input, initial = input[None], [state[None] for state in initial]
        states = frozen.call(
            self._packed.forward, (input,), None, initial, None, "last", others, rnn.ONE_STEP
        )
        states = [state[0] for state in states] if unbatched else states
        return tuple(states) if others else states[0]


class FrozenGRUCell(_FrozenCell, nn.GRUCell):  # type: ignore[misc]
    _cell = cells.GRU


class FrozenLSTMCell(_FrozenCell, nn.LSTMCell):  # type: ignore[misc]
    _cell = cells.LSTM


_FROZEN: dict[type, type[_Frozen]] = {
    GroupCNN: FrozenGroupCNN,
    ConvBank: FrozenConvBank,
    Recurrent: FrozenRecurrent,
    BiGRU: FrozenBiGRU,
    nn.GRU: FrozenGRU,
    torch_rnn.GRU: FrozenGRU,
    nn.LSTM: FrozenLSTM,
    torch_rnn.LSTM: FrozenLSTM,
    nn.GRUCell: FrozenGRUCell,
    nn.LSTMCell: FrozenLSTMCell,
}
_LAYERS = (Convolutions, Recurrent, nn.RNNBase, nn.RNNCellBase)
_HOLDERS_OF_WEIGHTS = (
    "convs",
    "weights",
    "biases",
    "all_weights",
    "_flat_weights",
    "_flat_weight_refs",
)
