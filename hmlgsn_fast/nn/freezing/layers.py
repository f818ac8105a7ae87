"""Torch's own layers, once frozen. Pickles name these classes.

Their weights alone would reach the kernels, as they do in a subclass. A `forward` of our own saves
the microseconds that torch takes to find that out.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from hmlgsn_fast.nn.torch_rnn import Fused
from hmlgsn_fast.ops.conv1d.call import Settings
from hmlgsn_fast.ops.conv1d.run import convolve
from hmlgsn_fast.ops.rnn import stand_in


class _Frozen(nn.Module):
    def extra_repr(self) -> str:
        packed = getattr(next(self.parameters(), None), "packed", None)
        return super().extra_repr() + (f", frozen={packed.precision!r}" if packed else "")


class FrozenLinear(_Frozen, nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        held = self._parameters
        out = convolve(input, held.get("weight"), held["bias"], None)
        return super().forward(input) if out is None else out


class _FrozenConvolution(_Frozen):
    def forward(self: Any, input: Tensor) -> Tensor:
        held, out = self._parameters, None
        if self.padding_mode == "zeros":
            settings = Settings(self.stride, self.padding, self.dilation, self.groups)
            out = convolve(input, held.get("weight"), held["bias"], settings)
        return super().forward(input) if out is None else out


class FrozenConv1d(_FrozenConvolution, nn.Conv1d):
    pass


class FrozenConv2d(_FrozenConvolution, nn.Conv2d):
    pass


class FrozenConvTranspose1d(_Frozen, nn.ConvTranspose1d):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        held, out = self._parameters, None
        if output_size is None:
            settings = Settings(
                self.stride, self.padding, self.dilation, self.groups, self.output_padding
            )
            out = convolve(input, held.get("weight"), held["bias"], settings)
        return super().forward(input, output_size) if out is None else out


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
