"""One recurrent layer over sentences of different lengths."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.types import Device

from hmlgsn_fast import cells
from hmlgsn_fast._support.checks import check_choice, checked_size
from hmlgsn_fast.nn.attributes import Freezable, as_fx_node, is_plain
from hmlgsn_fast.nn.torch_rnn import GRU
from hmlgsn_fast.ops.checks import check_words
from hmlgsn_fast.ops.dispatch import BACKENDS
from hmlgsn_fast.ops.lengths import Lengths
from hmlgsn_fast.ops.rnn.call import Layer
from hmlgsn_fast.ops.rnn.run import recur


class Recurrent(Freezable):
    """Any of the network's cells, with the parameters of `nn.GRU` or `nn.LSTM`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        backend: str,
        *,
        cell: str,
        bidirectional: bool,
        bias: bool,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_choice("backend", backend, BACKENDS)
        self.input_size = checked_size("input_size", input_size)
        self.hidden_size = checked_size("hidden_size", hidden_size)
        self.backend, self.cell, self.bidirectional, self.bias = backend, cell, bidirectional, bias
        rows = cells.CELLS[cell].gates * hidden_size
        shapes = {
            "weight_ih": (rows, input_size),
            "weight_hh": (rows, hidden_size),
            "bias_ih": (rows,),
            "bias_hh": (rows,),
        }
        self._names = []
        for suffix in ("_l0", "_l0_reverse")[: 1 + bidirectional]:
            for name, shape in shapes.items():
                self._names.append(name + suffix)
                if bias or name.startswith("weight"):
                    values = torch.empty(shape, device=device, dtype=dtype)
                    self.register_parameter(name + suffix, nn.Parameter(values))
        Recurrent.reset_parameters(self)
        self.flatten_parameters()

    def reset_parameters(self) -> None:
        """Draws the parameters again, as `nn.GRU` does."""
        bound = 1 / math.sqrt(self.hidden_size)
        for values in self.parameters():
            nn.init.uniform_(values, -bound, bound)

    @property
    def weights(self) -> list[Tensor]:
        """Four tensors for each direction, in torch's order; zeros stand in for absent biases."""
        if self.bias:
            held: Any = self._parameters
            if all(map(held.__contains__, self._names)):
                return list(map(held.get, self._names))
            return [getattr(self, name) for name in self._names]  # some are parametrised
        weight = getattr(self, self._names[0])
        zeros = weight.new_zeros(weight.shape[0])
        return [getattr(self, name) if name.startswith("weight") else zeros for name in self._names]

    def forward(self, x: Tensor, lengths: Lengths = None) -> tuple[Tensor, Tensor]:
        """States [B, T, directions * H], zero in padding, and final states [directions, B, H].

        Args:
            x: word vectors, [B, T, input_size].
            lengths: the words in each sentence. What lies beyond never reaches a result.
        """
        if isinstance(x, Proxy):
            return as_fx_node(self, "forward", x, lengths)
        check_words(x, self.input_size)
        states, final = recur(self._kernel_layer().call([x], lengths, "states", finals=1))
        return states, final

    def _kernel_layer(self) -> Layer:
        if (packed := self._packed) is not None:
            return packed.layer
        return Layer(self.weights, self.cell, 2 if self.bidirectional else 1, self.backend)

    def flatten_parameters(self) -> None:
        """On a GPU, moves the parameters into the one buffer that cuDNN reads."""
        if cells.CELLS[self.cell].operator and self.bias and self.weights[0].is_cuda:
            from hmlgsn_fast.ops.backends.cudnn import flatten

            flatten(self.weights)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.flatten_parameters()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.flatten_parameters()

    def extra_repr(self) -> str:
        kind = f"cell={self.cell!r}, bidirectional={self.bidirectional}"
        sizes = f"{self.input_size}, {self.hidden_size}"
        return f"{sizes}, {kind}, backend={self.backend!r}{self._frozen_repr()}"


class BiGRU(Recurrent):
    """A bidirectional `nn.GRU` on packed input, given padded input and lengths.

    It runs a fused kernel on a CPU, and cuDNN on a GPU. Its `state_dict` is `nn.GRU`'s.

    Args:
        input_size: the features of a word.
        hidden_size: the state's width, in each direction.
        backend: "auto", "cpu", "cuda", "triton" or "reference".
        bias: whether the gates have biases.
        device: where the parameters are made.
        dtype: their type.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int = 50,
        backend: str = "auto",
        *,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            input_size,
            hidden_size,
            backend,
            cell=cells.GRU.name,
            bidirectional=True,
            bias=bias,
            device=device,
            dtype=dtype,
        )

    @classmethod
    def from_gru(cls, gru: nn.GRU, *, backend: str = "auto") -> Self:
        """A layer that shares the parameters of `gru`, so its optimiser goes on working.

        Args:
            gru: a plain `nn.GRU` of one layer, bidirectional and batch-first.
            backend: as for the constructor.
        """
        if not isinstance(gru, nn.GRU):
            raise TypeError(f"gru must be an nn.GRU, not {type(gru).__name__}")
        if not _computes_as_torch(gru):
            raise ValueError(
                "gru has hooks, parametrisations or a forward of its own, which this layer would "
                "not run; use hf.GRU or hf.accelerate, which keep them"
            )
        for setting, value in {"bidirectional": True, "batch_first": True, "num_layers": 1}.items():
            if getattr(gru, setting) != value:
                raise ValueError(f"gru has {setting}={getattr(gru, setting)}, but needs {value}")
        with torch.device("meta"):
            layer = cls(gru.input_size, gru.hidden_size, backend, bias=gru.bias)
        return _share_parameters(gru, layer)

    def to_gru(self) -> nn.GRU:
        """An `nn.GRU` that shares this layer's parameters."""
        options = {"bias": self.bias, "batch_first": True, "bidirectional": True, "device": "meta"}
        return _share_parameters(self, nn.GRU(self.input_size, self.hidden_size, **options))


def _computes_as_torch(gru: nn.GRU) -> bool:
    inherits = type(gru).forward in (nn.GRU.forward, GRU.forward)
    return inherits and is_plain(gru, type(gru)) and not nn.utils.parametrize.is_parametrized(gru)


def _share_parameters(source: nn.Module, target: Any) -> Any:
    for name, _ in list(target.named_parameters()):
        setattr(target, name, source.get_parameter(name))
    return target.train(source.training)
