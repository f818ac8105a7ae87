"""Sentence lengths, and the two layouts that they describe.

Padded words are [sentences, positions, features]. Unpadded words are [words, features]: the
sentences end to end.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast.ops import route, torch_state
from hmlgsn_fast.ops.library import define, define_alias

Lengths = Tensor | Sequence[int] | None

# Up to here a Python list is quicker to check than two tensor operations.
_SHORT_LIST = 64


def for_cpu_kernels(x: Tensor, lengths: Any) -> Tensor | None:
    """In the one form that those kernels take. They check the values themselves."""
    if type(lengths) is Tensor and lengths.dtype is torch.int64 and lengths.dim() == 1:
        return lengths if lengths.is_cpu else lengths_for(x, lengths)
    return None if lengths is None else lengths_for(x, lengths)


def lengths_for(x: Tensor, lengths: Any) -> Tensor | None:
    """Checked, and on the device of `x`. Those of unpadded words have been checked already."""
    if x.dim() == 3:
        lengths = checked_lengths(lengths, x)
    if lengths is None or lengths.device == x.device:
        return lengths
    return (
        lengths.to(x.device, non_blocking=True)
        if x.is_cuda
        else lengths.to(x.device).clamp(0, x.shape[1])
    )


def checked_lengths(lengths: Lengths, x: Tensor) -> Tensor | None:
    """Contiguous int64 lengths for padded `x`. Those on a GPU are not read back."""
    if lengths is None:
        return None
    if not isinstance(lengths, Tensor):
        lengths = _as_tensor(lengths)
    sentences, positions = x.shape[:2]
    if lengths.dim() == 2 and lengths.shape == (sentences, positions):
        raise ValueError(
            f"lengths has shape {tuple(lengths.shape)}, like a padding mask, but must have one "
            f"length for each of {sentences} sentences; pass mask.sum(1) if the mask marks the "
            "words, or (~mask).sum(1) if it marks the padding, which must come last"
        )
    if lengths.dim() != 1 or lengths.shape[0] != sentences:
        raise ValueError(
            f"lengths has shape {tuple(lengths.shape)}, but x has {sentences} sentences; "
            "give one length for each"
        )
    dtype = lengths.dtype
    if dtype is torch.bool or dtype.is_complex or (dtype.is_floating_point and not lengths.is_cpu):
        raise ValueError(f"lengths must be integers, not {dtype}; for a mask, pass mask.sum(1)")
    if x.is_cuda and lengths.is_cpu:
        _refuse_capture()
    if lengths.is_cpu and route.choose((lengths,)).is_eager:
        _check_values(lengths, positions)
    elif lengths.is_cpu and not torch_state.is_exporting_onnx():
        if torch.jit.is_tracing():
            return _checked_against_op(lengths.detach(), x)
        return _checked_lengths_op(lengths.detach(), positions)
    return (lengths if dtype is torch.int64 else lengths.long()).contiguous()


def checked_unpadded_lengths(lengths: Tensor | Sequence[int], words: Tensor) -> Tensor:
    """Contiguous int64 lengths, on the CPU, for unpadded `words`."""
    if words.is_cuda:
        _refuse_capture()
    lengths = _as_tensor(lengths).cpu()
    if lengths.dim() != 1 or lengths.dtype is torch.bool:
        raise ValueError("lengths must be a one-dimensional list of integers")
    _check_values(lengths, len(words))
    if (total := int(lengths.sum())) != len(words):
        raise ValueError(f"lengths add up to {total}, but there are {len(words)} words")
    return lengths.long().contiguous()


def unpad(x: Tensor, lengths: Tensor) -> Tensor:
    sentence, position = _word_positions(lengths.to(x.device))
    if x.is_contiguous():
        return x.flatten(0, 1).index_select(0, sentence * x.shape[1] + position)
    return x[sentence, position]


def pad(words: Tensor, lengths: Tensor) -> Tensor:
    longest = int(lengths.max()) if len(lengths) else 0
    sentence, position = (index.to(words.device) for index in _word_positions(lengths))
    padded = words.new_zeros(len(lengths), longest, words.shape[1])
    return padded.index_put((sentence, position), words)


def with_valid_padding(ids: Tensor, lengths: Lengths, vocabulary: int | None) -> Tensor:
    """Padding may hold any id. Those that cannot be looked up become 0."""
    if ids.dim() == 1 or (ends := lengths_for(ids[:, :, None], lengths)) is None:
        return ids
    known = ids >= 0 if vocabulary is None else (ids >= 0) & (ids < vocabulary)
    return torch.where(
        known | (torch.arange(ids.shape[1], device=ids.device) < ends[:, None]), ids, 0
    )


def mean_of_words(words: Tensor, lengths: Tensor | None) -> Tensor:
    """Each sentence's, in either layout."""
    if words.dim() == 3 or lengths is None:
        return reference.mean_of_words(words, lengths)
    wide = torch.promote_types(words.dtype, torch.float32)
    totals = words.new_zeros(len(lengths), words.shape[1], dtype=wide)
    totals = totals.index_add(0, torch.repeat_interleave(lengths), words.to(totals.dtype))
    return (totals / lengths.clamp(min=1)[:, None]).to(words.dtype)


def _refuse_capture() -> None:
    """A graph would record the copy from the host, and repeat it from memory long since freed."""
    if torch_state.is_capturing():
        raise RuntimeError(
            "a CUDA graph cannot capture lengths that are on the host; before the capture, pad the "
            "words and put the lengths in a tensor on the GPU"
        )


def _word_positions(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Each unpadded word's sentence, and its position there."""
    sentence = torch.repeat_interleave(lengths)
    starts = lengths.cumsum(0) - lengths
    return sentence, torch.arange(sentence.numel(), device=lengths.device) - starts[sentence]


def _as_tensor(lengths: Tensor | Sequence[int]) -> Tensor:
    if hasattr(lengths, "strides"):  # torch takes no read-only or reversed NumPy array
        lengths = lengths.copy()  # type: ignore[union-attr]
    try:
        return torch.as_tensor(lengths, device=None if isinstance(lengths, Tensor) else "cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"lengths must be a tensor or a list of integers ({error})") from None


def _check_values(lengths: Tensor, positions: int) -> None:
    if lengths.numel() == 0:
        return
    if not lengths.dtype.is_floating_point:
        short = lengths.numel() <= _SHORT_LIST and lengths.dim() == 1
        extremes = lengths.tolist() if short else [int(end) for end in lengths.long().aminmax()]
        if min(extremes) >= 0 and max(extremes) <= positions:
            return
    for index, length in enumerate(lengths.flatten().tolist()):
        if length % 1 != 0:
            raise ValueError(f"lengths[{index}] is {length}, but a length is a whole number")
        if length < 0:
            raise ValueError(f"lengths[{index}] is {length}, but a length cannot be negative")
        if length > positions:
            raise ValueError(f"lengths[{index}] is {length}, but x has only {positions} positions")


def _checked_copy(lengths: Tensor, positions: int) -> Tensor:
    _check_values(lengths, positions)
    return _like_lengths(lengths, positions).copy_(lengths)


def _like_lengths(lengths: Tensor, positions: int) -> Tensor:
    return lengths.new_empty(lengths.shape, dtype=torch.int64)


# An operator, so that compiled and mapped code checks each call's values too.
_checked_lengths_op = define(
    "checked_lengths(Tensor lengths, SymInt positions) -> Tensor", _checked_copy, _like_lengths
)
# A trace would keep the number of positions as a constant.
_checked_against_op = define_alias(
    "checked_against(Tensor lengths, Tensor x) -> Tensor",
    lambda lengths, x: _checked_lengths_op(lengths, x.shape[1]),
)
torch.library.register_vmap(
    "hmlgsn::checked_lengths",
    lambda _, in_dims, lengths, positions: (_checked_lengths_op(lengths, positions), in_dims[0]),
)
