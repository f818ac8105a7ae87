"""A recurrent stack's call. csrc/cpu/rnn/call.h reads it."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from torch import Tensor

from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.ops.autocast import Autocast

# Layouts. By step, words are [positions, sentences, features], or a PackedSequence's. In one step,
# as in torch's cells, neither words nor states have that first dimension.
BY_SENTENCE, BY_STEP, ONE_STEP = "by sentence", "by step", "one step"


class Stack(NamedTuple):
    """What a call computes, apart from its tensors."""

    cell: str
    keep: str  # all "states", their "mean" over each sentence, or the "last", backward first
    finals: int  # how many of the cell's final states are wanted, beyond the "last"
    directions: int
    layers: int = 1
    has_biases: bool = True
    layout: str = BY_SENTENCE
    # For one of torch's layers. Those do not promise a sentence the same bits in any batch, and a
    # call that the kernels do not cover gives None, so that torch's own code can take it.
    stands_in: bool = False


@cache
def stand_ins(cell: str, layers: int, bidirectional: bool, has_biases: bool) -> dict[str, Stack]:
    """The stacks of one of torch's layers, by layout. Building one would cost a step 5%."""
    states, directions = CELLS[cell].states, 2 if bidirectional else 1
    stack = Stack(cell, "states", states, directions, layers, bool(has_biases), stands_in=True)
    return {
        BY_SENTENCE: stack,
        BY_STEP: stack._replace(layout=BY_STEP),
        ONE_STEP: stack._replace(layout=ONE_STEP, keep="last", finals=states - 1),
    }


class Call(NamedTuple):
    """It gives what is kept of the top layer's states, then the final states that are wanted."""

    stack: Stack
    inputs: Sequence[Tensor]  # words, which the first layer reads side by side
    weights: Any  # torch's for each layer and direction; `PackedStack`; or `GatesByWord`
    lengths: Any = None
    batch_sizes: Tensor | None = None  # a PackedSequence's
    initial: Sequence[Tensor] = ()  # [layers * directions, sentences, hidden] each; none for zeros
    dropout: float = 0  # between layers
    masks: Sequence[Tensor] = ()  # the dropout, once it has been drawn
    backend: str = "auto"
    autocast: Autocast | None = None  # only for the CPU kernels


class Backward(NamedTuple):
    """It gives the gradients of the inputs, of the weights and of the initial states."""

    call: Call
    saved: Tensor
    grad_results: Sequence[Tensor | None]
    need_inputs: Sequence[bool]
    need_weights: bool
    need_initial: bool = False


class Layer(NamedTuple):
    """A module's part of a call of one layer."""

    weights: Any
    cell: str
    directions: int
    backend: str = "auto"

    def call(self, inputs: Sequence[Tensor], lengths: Any, keep: str, finals: int = 0) -> Call:
        stack = Stack(self.cell, keep, finals, self.directions)
        return Call(stack, inputs, self.weights, lengths, backend=self.backend)
