"""Small forward and backward passes, which GPU code must get right before "auto" takes it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import ModuleType

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast.ops.conv.call import Backward, Call, Filters, Options

# The convolution takes different instructions for the two.
_TYPES = (torch.float32, torch.bfloat16)
_TF32_EPSILON = 2.0**-10  # torch's flags may allow it
# The paper's layer. On one multiprocessor these words give every warp two full tiles, and some a
# third in part; on a whole GPU, one short tile at most.
_FEATURES, _GROUPS, _WIDTHS, _HIDDEN = 300, 16, (3, 5, 7), 50
_LENGTHS = (200, 0, 2, 193, 1, 200, 160, 199, 150)
_RECURRENT_LENGTHS = (6, 0, 2, 5, 1, 6, 3, 4)

Recurrence = Callable[[Sequence[Tensor], Tensor, Sequence[Tensor]], tuple[Tensor, Tensor]]
# The name of a result, its value, and its true value.
Comparisons = Iterator[tuple[str, Tensor, Tensor]]


def mismatch(kernels: ModuleType, device: torch.device) -> str | None:
    """What `kernels` get wrong on `device`, or None. Leaves the random state alone."""
    faults = (_checked(_convolution(kernels, device, dtype), dtype) for dtype in _TYPES)
    return next(filter(None, faults), None)


def recurrent_mismatch(run: Recurrence, device: torch.device, dtype: torch.dtype) -> str | None:
    """The same for a Bi-GRU: `run(parts, lengths, weights)` gives the states and the final ones."""
    return _checked(_recurrence(run, device, dtype), dtype)


def _checked(comparisons: Comparisons, dtype: torch.dtype) -> str | None:
    # A new thread is free of the caller's autocast, grad mode, default device and tensor hooks.
    with ThreadPoolExecutor(1) as pool:
        try:
            fault = pool.submit(_first_fault, comparisons, dtype).result()
        except Exception as error:  # A compiler or a driver may raise anything.
            cause = str(error).strip().rpartition("\n")[2]
            return f"its self-check in {dtype} raised {type(error).__name__}: {cause}"
    return fault and f"in its self-check in {dtype}, {fault} differs from the reference"


def _first_fault(comparisons: Comparisons, dtype: torch.dtype) -> str | None:
    tolerance = 4 * max(torch.finfo(dtype).eps, _TF32_EPSILON)  # of the largest true value
    # The caller may be autograd's own thread for this device, so backward must not wait for that.
    with torch.autograd.set_multithreading_enabled(False):
        for name, got, want in list(comparisons):
            error = (got.cpu().double() - want).abs().max()
            if not error <= tolerance * want.abs().max():  # NaN fails too.
                return name
    return None


def _convolution(kernels: ModuleType, device: torch.device, dtype: torch.dtype) -> Comparisons:
    """On values so coarse that every sum is exact in every type: no rounding changes a winner."""
    draw, lengths = _coarse_values(), torch.tensor(_LENGTHS)
    x = _padded(draw(len(_LENGTHS), max(_LENGTHS), _FEATURES, step=1 / 8), lengths)
    weights = [draw(_GROUPS, _FEATURES, width, step=1 / 128) for width in _WIDTHS]
    biases = [draw(_GROUPS, step=1 / 8) for _ in _WIDTHS]
    grad_out = draw(*x.shape[:2], _GROUPS, step=1 / 4)
    leaves = [tensor.requires_grad_() for tensor in (x, *weights, *biases)]
    out, winner = reference.conv_max_with_winner(x, weights, biases, lengths)
    expected = [out, winner, *torch.autograd.grad(out, leaves, grad_out)]
    names = ["the output", "the winner", "the input's gradient"]
    names += [f"a {kind}'s gradient" for kind in ("weight", "bias") for _ in _WIDTHS]

    x, grad_out = (tensor.detach().to(device, dtype) for tensor in (x, grad_out))
    weights, biases = ([t.detach().to(device, dtype) for t in each] for each in (weights, biases))
    call = Call(Filters(weights, biases, Options("tanh")), x, lengths.to(device), need_winner=True)
    limits = [kernels.limited_to(1)] if hasattr(kernels, "limited_to") else []
    for limit in [nullcontext(), *limits]:
        with limit:
            out, winner = kernels.conv_forward(call)
            grad_x, grad_weights, grad_biases = kernels.conv_backward(
                Backward(call, grad_out, out, winner, need_x=True, need_weights=True)
            )
        actual = [out, winner, grad_x, *grad_weights, *grad_biases]
        yield from zip(names, actual, expected, strict=True)


def _recurrence(run: Recurrence, device: torch.device, dtype: torch.dtype) -> Comparisons:
    draw = _coarse_values()
    lengths = torch.tensor(_RECURRENT_LENGTHS)
    shape = (len(lengths), max(_RECURRENT_LENGTHS))
    parts = [_padded(draw(*shape, n, step=1 / 8), lengths) for n in (_FEATURES, _GROUPS)]
    sizes = [(_FEATURES + _GROUPS,), (_HIDDEN,), (), ()]
    weights = [draw(3 * _HIDDEN, *size, step=1 / 64) for size in 2 * sizes]
    grads = draw(*shape, 2 * _HIDDEN, step=1 / 4), draw(2, shape[0], _HIDDEN, step=1 / 4)

    def results(function: Recurrence, like: Tensor) -> list[Tensor]:
        leaves = [tensor.to(like, copy=True).requires_grad_() for tensor in (*parts, *weights)]
        outputs = function(leaves[:2], lengths.to(like.device), leaves[2:])
        return [*outputs, *torch.autograd.grad(outputs, leaves, [grad.to(like) for grad in grads])]

    def plain(
        words: Sequence[Tensor], ends: Tensor, parameters: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        return reference.stepwise_rnn(torch.cat(list(words), dim=2), ends, parameters)

    names = ["a state", "a final state", *["the input's gradient"] * 2]
    names += ["a weight's gradient"] * len(weights)
    actual = results(run, torch.empty(0, device=device, dtype=dtype))
    yield from zip(names, actual, results(plain, weights[0]), strict=True)


def _coarse_values() -> Callable[..., Tensor]:
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int, step: float) -> Tensor:
        return torch.randint(-4, 5, shape, generator=generator, dtype=torch.float64) * step

    return draw


def _padded(x: Tensor, lengths: Tensor) -> Tensor:
    x[torch.arange(x.shape[1]) >= lengths[:, None]] = torch.nan
    return x
