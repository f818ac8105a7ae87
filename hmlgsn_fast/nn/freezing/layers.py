"""Torch's own layers, once frozen. Pickles name these classes.

Their weights alone would reach the kernels, as they do in a subclass. A `forward` of our own saves
the microseconds that torch takes to find that out.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from hmlgsn_fast.nn.torch_rnn import Fused
from hmlgsn_fast.ops.conv1d.call import Ending, Settings
from hmlgsn_fast.ops.conv1d.run import convolve, elu
from hmlgsn_fast.ops.rnn import stand_in


def settings_of(conv: Any) -> Settings:
    output_padding = conv.output_padding if conv.transposed else None
    return Settings(conv.stride, conv.padding, conv.dilation, conv.groups, output_padding)


class _Frozen(nn.Module):
    def extra_repr(self) -> str:
        packed = getattr(next(self.parameters(), None), "packed", None)
        return super().extra_repr() + (f", frozen={packed.precision!r}" if packed else "")


class _FrozenProduct(_Frozen):
    def forward(self, input: Tensor) -> Tensor:
        out = self.on_the_kernels(input)
        return super().forward(input) if out is None else out

    def on_the_kernels(self: Any, x: Tensor, ending: Ending | None = None) -> Tensor | None:
        """None where torch's code should run."""
        if self.padding_mode != "zeros":
            return None
        held = self._parameters
        return convolve(x, held.get("weight"), held["bias"], settings_of(self), ending)


class FrozenLinear(_FrozenProduct, nn.Linear):
    def on_the_kernels(self, x: Tensor, ending: Ending | None = None) -> Tensor | None:
        held = self._parameters
        return convolve(x, held.get("weight"), held["bias"], None, ending)


class FrozenConv1d(_FrozenProduct, nn.Conv1d):
    pass


class FrozenConv2d(_FrozenProduct, nn.Conv2d):
    pass


class FrozenConvTranspose1d(_FrozenProduct, nn.ConvTranspose1d):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if output_size is None:
            return super().forward(input)
        return nn.ConvTranspose1d.forward(self, input, output_size)


class FrozenELU(nn.ELU):
    def forward(self, input: Tensor) -> Tensor:
        out = None if self.inplace else elu(input, self.alpha)
        return super().forward(input) if out is None else out


class FrozenGRU(_Frozen, Fused, nn.GRU):  # type: ignore[misc]
    pass


class FrozenLSTM(_Frozen, Fused, nn.LSTM):  # type: ignore[misc]
    pass


class _FrozenCell(_Frozen):
    def forward(self: Any, input: Tensor, hx: Any = None) -> Any:
        if is_dynamo_compiling():
            return torch.compiler.disable(_FrozenCell.forward)(self, input, hx)
        packed = self._packed
        is_pair = isinstance(self, nn.LSTMCell)
        initial = () if hx is None else hx if is_pair else (hx,)
        stacks = packed.stacks
        if input.dim() == 1 and all(state.dim() == 1 for state in initial):
            states = stand_in.run_cell(
                stacks, packed, input[None], [each[None] for each in initial]
            )
            states = states and [state[0] for state in states]
        else:
            states = stand_in.run_cell(stacks, packed, input, initial)
        if states is None:
            return super().forward(input, hx)
        return tuple(states) if is_pair else states[0]


class FrozenGRUCell(_FrozenCell, nn.GRUCell):
    pass


class FrozenLSTMCell(_FrozenCell, nn.LSTMCell):
    pass
