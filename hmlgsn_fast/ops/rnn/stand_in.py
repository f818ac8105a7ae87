"""Calls in the terms of torch's own layers and cells. None means that torch's code should run."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from hmlgsn_fast.ops.rnn.call import BY_SENTENCE, BY_STEP, ONE_STEP, Call, Stack
from hmlgsn_fast.ops.rnn.run import recur


def run_layers(
    stacks: dict[str, Stack],
    weights: Any,
    x: Tensor,
    batch_sizes: Tensor | None,
    initial: Sequence[Tensor],
    batch_first: bool,
    dropout: float,
) -> Sequence[Tensor] | None:
    """The output and the final states of `torch.gru` or `torch.lstm`. No states are zeros."""
    if is_dynamo_compiling():  # it has met this frame in a layer that it left out of its graph
        outside = torch.compiler.disable(run_layers)
        return outside(stacks, weights, x, batch_sizes, initial, batch_first, dropout)
    layout, is_transposed = BY_STEP, False
    # Torch's output is by step in memory. For one step or one sentence, that is by sentence too.
    if batch_first and len(shape := x.shape) == 3:
        if shape[1] == 1 or (shape[0] == 1 and shape[1] > 0):
            layout = BY_SENTENCE
        else:
            x, is_transposed = x.transpose(0, 1), True
    results = recur(Call(stacks[layout], (x,), weights, None, batch_sizes, initial, dropout))
    if is_transposed and results is not None:
        results[0].transpose_(0, 1)  # as torch does: a view could not be detached in place
    return results


def run_cell(
    stacks: dict[str, Stack], weights: Any, x: Tensor, initial: Sequence[Tensor]
) -> Sequence[Tensor] | None:
    """The states of `torch.gru_cell` or `torch.lstm_cell`."""
    return recur(Call(stacks[ONE_STEP], (x,), weights, None, None, initial))
