"""A padded batch to the arrays that one-way cuDNN layers read, and their results back.

Those are [positions, sentences, columns], one for each direction, and in the second each sentence
is reversed within its length. `arrange` and `pool` are a CUDA kernel each, forward and backward.
Without those kernels, plain torch does the same in some twenty.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast.ops import torch_state
from hmlgsn_fast.ops.backends import cuda


def arrange(
    parts: Sequence[Tensor], lengths: Tensor | None, directions: int, hidden: int, fused: bool
) -> Sequence[Tensor]:
    """A zero state, then each direction's words: `parts` side by side, with zeros for padding."""
    if fused:
        run = _Arrange.apply if torch_state.needs_gradient(parts) else _arrange
        return run(lengths, directions, hidden, *parts)
    words = (torch.cat(list(parts), dim=2) if len(parts) > 1 else parts[0]).transpose(0, 1)
    start = words.new_zeros(1, words.shape[1], hidden)
    if lengths is not None:
        words = torch.where(_is_real(lengths, len(words)), words, 0)
    return [start, words] if directions == 1 else [start, words, _reversed(words, lengths)]


def pool(
    states: Sequence[Tensor], lengths: Tensor | None, keep: str, fused: bool
) -> tuple[Tensor, Tensor]:
    """What `keep` names of each direction's `states`, and the final ones: see `rnn.Stack`."""
    if fused:
        run = _Pool.apply if torch_state.needs_gradient(states) else _pool
        return run(lengths, keep, *states)
    if lengths is None:
        final = torch.stack([each[-1] for each in states])
    else:
        last = (lengths.clamp(1, len(states[0])) - 1)[None, :, None].expand_as(states[0][:1])
        final = torch.cat([each.gather(0, last) for each in states])
        final = torch.where(lengths[:, None] > 0, final, 0)
    if keep == "last":
        return final.new_empty(0), final
    ordered = [states[0], *(_reversed(each, lengths) for each in states[1:])]
    joined = torch.cat([each.transpose(0, 1) for each in ordered], dim=2)
    summary = reference.mean_of_words if keep == "mean" else reference.without_padding
    return summary(joined, lengths).contiguous(), final


def _is_real(lengths: Tensor, positions: int) -> Tensor:
    return (torch.arange(positions, device=lengths.device)[:, None] < lengths)[:, :, None]


def _reversed(words: Tensor, lengths: Tensor | None) -> Tensor:
    if lengths is None:
        return words.flip(0)
    position = torch.arange(len(words), device=words.device)[:, None]
    mirror = lengths.clamp(0, len(words)) - 1 - position
    # Its own inverse, so each gradient that is scattered back has a cell to itself.
    return words.gather(0, torch.where(mirror < 0, position, mirror)[:, :, None].expand_as(words))


def _arrange(
    lengths: Tensor | None, directions: int, hidden: int, *parts: Tensor
) -> tuple[Tensor, ...]:
    x, columns = parts[0], _columns(parts)
    sentences, positions, _ = x.shape
    start = x.new_empty(1, sentences, hidden)
    words = [x.new_empty(positions, sentences, sum(columns)) for _ in range(directions)]
    sizes = (sentences, positions, directions, hidden)
    arrays = (_inputs(parts), _outputs(words), start.data_ptr())
    cuda.launch_on_sequences("arrange", x, lengths, sizes, columns, *arrays)
    return start, *words


def _pool(lengths: Tensor | None, keep: str, *states: Tensor) -> tuple[Tensor, Tensor]:
    like, directions = states[0], len(states)
    positions, sentences, hidden = like.shape
    rows = {"states": (sentences, positions), "mean": (sentences,)}.get(keep)
    kept = like.new_empty((0,) if rows is None else (*rows, directions * hidden))
    final = like.new_empty(directions, sentences, hidden)
    sizes = (sentences, positions, directions, hidden)
    arrays = (_inputs(states), kept.data_ptr(), final.data_ptr())
    cuda.launch_on_sequences("pool", like, lengths, sizes, keep, *arrays)
    return kept, final


class _Arrange(torch.autograd.Function):
    """Like cuDNN's, this backward pass and `_Pool`'s have no derivative: cudnn.py skips them."""

    @staticmethod
    def forward(
        ctx: Any, lengths: Tensor | None, directions: int, hidden: int, *parts: Tensor
    ) -> tuple[Tensor, ...]:
        start, *words = _arrange(lengths, directions, hidden, *parts)
        ctx.sizes, ctx.columns = (*parts[0].shape[:2], directions, hidden), _columns(parts)
        ctx.save_for_backward(lengths)
        ctx.mark_non_differentiable(start)
        ctx.set_materialize_grads(False)
        return start, *words

    @staticmethod
    def backward(ctx: Any, _: None, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if grads[0] is None:
            return (None,) * len(ctx.needs_input_grad)
        grad_parts = [
            grads[0].new_empty(*ctx.sizes[:2], columns) if need else None
            for columns, need in zip(ctx.columns, ctx.needs_input_grad[3:], strict=False)
        ]
        arguments = (ctx.sizes, ctx.columns, _inputs(grads), _outputs(grad_parts))
        cuda.launch_on_sequences("arrange_backward", grads[0], *ctx.saved_tensors, *arguments)
        return None, None, None, *grad_parts


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lengths: Tensor | None, keep: str, *states: Tensor) -> tuple[Tensor, ...]:
        ctx.keep, ctx.shape = keep, (len(states), *states[0].shape)
        ctx.save_for_backward(lengths)
        ctx.set_materialize_grads(False)
        return _pool(lengths, keep, *states)

    @staticmethod
    def backward(
        ctx: Any, grad_kept: Tensor | None, grad_final: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        like = grad_kept if grad_final is None else grad_final
        if like is None:
            return (None,) * len(ctx.needs_input_grad)
        directions, positions, sentences, hidden = ctx.shape
        grads = [like.new_empty(ctx.shape[1:]) for _ in range(directions)]
        sizes = (sentences, positions, directions, hidden)
        given = _inputs([None if ctx.keep == "last" else grad_kept, grad_final])
        arguments = (sizes, ctx.keep, *given, _outputs(grads))
        cuda.launch_on_sequences("pool_backward", like, *ctx.saved_tensors, *arguments)
        return None, None, *grads


def _columns(parts: Sequence[Tensor]) -> list[int]:
    return [*(part.shape[2] for part in parts), 0][:2]


def _inputs(tensors: Sequence[Tensor | None]) -> list[tuple[int, tuple[int, ...]]]:
    return [cuda.strided(tensor) for tensor in (*tensors, None)[:2]]


def _outputs(tensors: Sequence[Tensor | None]) -> list[int]:
    return [cuda.address(tensor) for tensor in (*tensors, None)[:2]]
