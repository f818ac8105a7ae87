"""A GRU or an LSTM on a GPU: torch's operator, which is cuDNN there, with every backend's promises.

There are two forms. "packed" is `nn.GRU` on a packed sequence, which needs the lengths on the host.
"unpacked" is a one-way layer on padded input for each direction, the second over each sentence
reversed within its length. It steps through padding, but it never reads lengths back, so a CUDA
graph captures it, and only for unpacked input does torch pick cuDNN's persistent kernel. Both also
run on CPU tensors.

`weights` are torch's four tensors for each direction.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn

from hmlgsn_fast import reference
from hmlgsn_fast.cells import CELLS, GRU
from hmlgsn_fast.ops import dispatch, torch_state
from hmlgsn_fast.ops.backends import cuda, self_check, time_major
from hmlgsn_fast.ops.backends import torch as torch_backend
from hmlgsn_fast.ops.derivatives import TwiceDifferentiable
from hmlgsn_fast.ops.rnn.call import Backward, Call
from hmlgsn_fast.ops.weights import PER_DIRECTION, directions_of

# cuDNN refuses more steps than this, and counts a tensor's elements in 32 bits.
MAX_STEPS = 65_535
_MAX_ELEMENTS = 2**31 - 1

_auto_choices: dict[tuple[torch.device, torch.dtype], str | None] = {}


def recur(
    parts: Sequence[Tensor],
    lengths: Tensor | None,
    weights: Sequence[Tensor],
    cell: str,
    keep: str = "states",
    backend: str = "reference",
    form: str = "unpacked",
) -> tuple[Tensor, Tensor]:
    """As `torch_backend.recur`, for an eager call on one or two `parts`.

    `backend` says what copies the words and the states: the CUDA kernels, or else plain torch.
    """
    x, inputs = parts[0], (*parts, *weights)
    chosen = _choose(x.device, x.dtype) if backend == "auto" else backend
    if chosen is None or x.numel() == 0:
        return torch_backend.recur(parts, lengths, weights, cell, keep)
    outputs = _run(parts, lengths, weights, cell, keep, form, chosen == "cuda")
    if not torch_state.needs_gradient(inputs):
        return outputs
    count = len(parts)

    def plain(lengths: Tensor | None, given: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return torch_backend.recur(given[:count], lengths, given[count:], cell, keep)

    return TwiceDifferentiable.apply(plain, 2, lengths, *outputs, *inputs)


def forward(call: Call) -> list[Tensor]:
    """The same inside our operator, since `torch.compile` cannot trace lengths that vary."""
    with torch.no_grad():
        return [result.contiguous() for result in _in_operator(call)]


def backward(given: Backward) -> list[Tensor]:
    """It runs the forward pass again, since only cuDNN knows the size of what it keeps."""
    # An operator runs below autograd, and leaving inference mode is the public way back up.
    with torch.inference_mode(False), torch.enable_grad():
        inputs, weights = (
            [tensor.detach().requires_grad_() for tensor in tensors]
            for tensors in (given.call.inputs, given.call.weights)
        )
        outputs = _in_operator(given.call._replace(inputs=inputs, weights=weights))
        pairs = zip(outputs, given.grad_results, strict=False)
        reached, grads = zip(*((out, grad) for out, grad in pairs if grad is not None), strict=True)
        results = torch.autograd.grad(reached, inputs + weights, grads, materialize_grads=True)
    # cuDNN's are views of one buffer, which an operator may not return.
    return [result.clone(memory_format=torch.contiguous_format) for result in results]


def _in_operator(call: Call) -> tuple[Tensor, Tensor]:
    stack = call.stack
    run = _run if call.inputs[0].numel() and CELLS[stack.cell].operator else torch_backend.recur
    return run(call.inputs, call.lengths, call.weights, stack.cell, stack.keep)


def flatten(parameters: Sequence[Tensor], form: str = "unpacked") -> None:
    """Moves a recurrent layer's `parameters` to where cuDNN reads them, to save a copy a call."""
    first = parameters[0]
    # A sharded parameter has no memory of its own, and one buffer has one type and one device.
    kinds = {(type(p), p.dtype, p.device) for p in parameters}
    if kinds != {(nn.Parameter, first.dtype, first.device)}:
        return
    with torch.no_grad():
        for parameter, flat in zip(parameters, _flat(parameters, form), strict=True):
            if flat is not parameter:
                parameter.data = flat


def mismatch(device: torch.device, dtype: torch.dtype, fused: bool) -> str | None:
    """What the unpacked form gets wrong on `device` in its self-check, or None."""
    run = partial(_run, cell=GRU.name, keep="states", fused=fused)
    return self_check.recurrent_mismatch(run, device, dtype)


def _choose(device: torch.device, dtype: torch.dtype) -> str | None:
    """The first backend whose copies pass the self-check with cuDNN; None if none does."""
    key = device, dtype  # torch takes other code for each type, and for some not cuDNN at all
    if key in _auto_choices:
        return _auto_choices[key]
    names = ["reference"] if cuda.unavailable(device) else ["cuda", "reference"]
    if not dispatch.can_self_check():
        return names[0]  # not remembered, so a later call checks it
    for name in names:
        if (reason := mismatch(device, dtype, name == "cuda")) is None:
            return _auto_choices.setdefault(key, name)
        part = "backend 'cuda' is not used around cuDNN" if name == "cuda" else "cuDNN is not used"
        warnings.warn(f"{part} for {dtype} on {device}, which is slower: {reason}", stacklevel=2)
    return _auto_choices.setdefault(key, None)


def _run(
    parts: Sequence[Tensor],
    lengths: Tensor | None,
    weights: Sequence[Tensor],
    cell: str,
    keep: str,
    form: str = "unpacked",
    fused: bool = False,
) -> tuple[Tensor, Tensor]:
    x, first = parts[0], directions_of(weights)[0]
    directions, hidden = len(weights) // PER_DIRECTION, first.weight_hh.shape[1]
    sentences, positions, _ = x.shape
    widest = max(first.weight_ih.shape[1], 2 * len(first.weight_ih))
    at_once = max(1, _MAX_ELEMENTS // (min(positions, MAX_STEPS) * widest))
    if sentences > at_once:
        pieces = []
        for rows in (slice(i, i + at_once) for i in range(0, sentences, at_once)):
            ends = None if lengths is None else lengths[rows]
            pieces.append(
                _run([part[rows] for part in parts], ends, weights, cell, keep, form, fused)
            )
        kept, final = zip(*pieces, strict=True)
        return torch.cat(kept), torch.cat(final, dim=1)
    # Autocast would take cuDNN to float16 whatever type it was asked for.
    with torch.autocast(x.device.type, enabled=False):
        if form == "packed" and positions <= MAX_STEPS:
            flat = _flat(weights, form)
            return torch_backend.recur(parts, lengths, flat, cell, keep, reference.packed_rnn)
        weights = _flat(weights, "unpacked")
        if lengths is not None:
            lengths = lengths.to(x.device, non_blocking=x.is_cuda)
        start, *words = time_major.arrange(parts, lengths, directions, hidden, fused)
        each = [
            _one_way(words[d], start, own, cell) for d, own in enumerate(directions_of(weights))
        ]
        pooled, last = time_major.pool(each, lengths, keep, fused)
        return reference.last_states(last) if keep == "last" else pooled, last


def _one_way(words: Tensor, start: Tensor, weights: Sequence[Tensor], cell: str) -> Tensor:
    # cuDNN keeps what backward needs only when "training", so that follows autograd, not eval().
    options = (True, 1, 0.0, torch_state.needs_gradient((words, *weights)), False, False)
    initial, pieces = [start] * CELLS[cell].states, []
    for steps in words.split(MAX_STEPS) if len(words) > MAX_STEPS else [words]:
        states, *initial = reference.torch_operator(cell, [steps], initial, list(weights), *options)
        pieces.append(states)
    return torch.cat(pieces) if len(pieces) > 1 else pieces[0]


def _flat(weights: Sequence[Tensor], form: str) -> list[Tensor]:
    """The weights, in cuDNN's buffers: one for each call, with its matrices before its biases."""
    flat = list(weights)
    orders: list[Sequence[int]] = list(directions_of(range(len(weights))))
    for order in [(0, 1, 4, 5, 2, 3, 6, 7)] if form == "packed" and len(orders) == 2 else orders:
        parts = [weights[i] for i in order]
        if not _fill_one_buffer(parts):
            pieces = torch.cat([part.reshape(-1) for part in parts]).split(
                [p.numel() for p in parts]
            )
            for i, piece in zip(order, pieces, strict=True):
                flat[i] = piece.view_as(weights[i])
    return flat


def _fill_one_buffer(parts: Sequence[Tensor]) -> bool:
    storage = parts[0].untyped_storage()
    *starts, end = accumulate((part.nbytes for part in parts), initial=storage.data_ptr())
    return end <= storage.data_ptr() + storage.nbytes() and all(
        part.data_ptr() == start and part.is_contiguous()
        for part, start in zip(parts, starts, strict=True)
    )
