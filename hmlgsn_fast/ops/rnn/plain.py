"""What the CPU kernels give for any call on plain weights, a word at a time in torch."""

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.ops.backends.torch import joined, kept_of
from hmlgsn_fast.ops.rnn.call import BY_SENTENCE, ONE_STEP, Call
from hmlgsn_fast.ops.weights import directions_of, flattened, with_biases


def recur(call: Call) -> tuple[Tensor, ...]:
    result = call.autocast.result if call.autocast else call.inputs[0].dtype
    computed = torch.promote_types(result, torch.float32)
    inputs, weights, initial = (
        [each.to(computed) for each in tensors]
        for tensors in (call.inputs, call.weights, call.initial)
    )
    results = _in_one_type(call._replace(inputs=inputs, weights=weights, initial=initial))
    return tuple(each.to(result) for each in results)


def _in_one_type(call: Call) -> tuple[Tensor, ...]:
    stack, inputs, initial, lengths = call.stack, call.inputs, call.initial, call.lengths
    by_step = stack.layout != BY_SENTENCE
    if stack.layout == ONE_STEP:
        inputs, initial = [inputs[0][None]], [state[None] for state in initial]
    counts = (call.batch_sizes if by_step else lengths) if inputs[0].dim() == 2 else None
    real = None
    if counts is not None:
        real = torch.arange(max(counts.tolist(), default=0)) < counts[:, None]
        lengths = real.sum(0) if by_step else lengths

    def padded(words: Tensor) -> Tensor:
        if real is not None:
            words = words.new_zeros(*real.shape, words.shape[1]).index_put((real,), words)
        return words.transpose(0, 1) if by_step else words

    directions = directions_of(call.weights if stack.has_biases else with_biases(call.weights))
    x, hidden, finals = padded(joined(inputs)), directions[0].weight_hh.shape[1], []
    shape = (len(directions), len(x), CELLS[stack.cell].states * hidden)
    starts = joined(initial) if initial else x.new_zeros(shape)
    for layer, start in enumerate(starts.split(stack.directions)):
        x = x * padded(call.masks[layer - 1]) if layer and call.masks else x
        own = directions[stack.directions * layer : stack.directions * (layer + 1)]
        x, final = reference.stepwise_rnn(x, lengths, flattened(own), stack.cell, start)
        finals.append(final)
    states = torch.cat(finals).split(hidden, dim=2)
    kept = kept_of(x, states[0], lengths, stack.keep)
    if stack.keep == "states":
        kept = kept.transpose(0, 1) if by_step else kept
        kept = kept if real is None else kept[real]
    wanted = states[stack.keep == "last" :][: stack.finals]
    return kept, *(state[0] if stack.layout == ONE_STEP else state for state in wanted)
