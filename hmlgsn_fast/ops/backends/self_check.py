"""A tiny forward and backward pass, which a GPU backend must get right before "auto" takes it."""

from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import torch
from torch import Tensor

from hmlgsn_fast import reference

# The two take different instructions. A tolerance is a fraction of the largest true value: four
# roundings to 10 bits of mantissa (TF32, which torch's flags may allow) or to 7.
_TOLERANCES = {torch.float32: 4 * 2.0**-10, torch.bfloat16: 4 * 2.0**-7}
# The paper's layer, on enough words to fill more than one tile.
_FEATURES, _GROUPS, _WIDTHS, _LENGTHS = 300, 16, (3, 5, 7), (40, 0, 2, 33, 1)


def mismatch(kernels: ModuleType, device: torch.device) -> str | None:
    """What `kernels` get wrong on `device`, or None. Leaves the random state alone."""
    # A new thread is free of the caller's autocast, grad mode, default device and tensor hooks.
    with ThreadPoolExecutor(1) as pool:
        for dtype in _TOLERANCES:
            try:
                fault = pool.submit(_first_fault, kernels, device, dtype).result()
            except Exception as error:  # A compiler or a driver may raise anything.
                cause = str(error).strip().rpartition("\n")[2]
                return f"its self-check in {dtype} raised {type(error).__name__}: {cause}"
            if fault is not None:
                return f"in its self-check in {dtype}, {fault} differs from the reference"
    return None


def _first_fault(kernels: ModuleType, device: torch.device, dtype: torch.dtype) -> str | None:
    x, weights, biases, lengths, grad_out = _example()
    leaves = [tensor.requires_grad_() for tensor in (x, *weights, *biases)]
    out, winner = reference.conv_max_with_winner(x, weights, biases, lengths)
    expected = [out, winner, *torch.autograd.grad(out, leaves, grad_out)]

    x, grad_out = (tensor.detach().to(device, dtype) for tensor in (x, grad_out))
    weights, biases = ([t.detach().to(device, dtype) for t in each] for each in (weights, biases))
    lengths = lengths.to(device)
    out, winner = kernels.conv_max_forward(x, weights, biases, lengths, "tanh")
    grad_x, grad_weights, grad_biases = kernels.conv_max_backward(
        grad_out, x, weights, out, winner, lengths, "tanh", True, True
    )
    actual = [out, winner, grad_x, *grad_weights, *grad_biases]

    names = ["the output", "the winner", "the input's gradient"]
    names += [f"a {kind}'s gradient" for kind in ("weight", "bias") for _ in _WIDTHS]
    for name, got, want in zip(names, actual, expected, strict=True):
        error = (got.cpu().double() - want).abs().max()
        if not error <= _TOLERANCES[dtype] * want.abs().max():  # NaN fails too.
            return name
    return None


def _example() -> tuple[Tensor, list[Tensor], list[Tensor], Tensor, Tensor]:
    """Values so coarse that every sum is exact in every type: no rounding changes a winner."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int, step: float) -> Tensor:
        return torch.randint(-4, 5, shape, generator=generator, dtype=torch.float64) * step

    lengths = torch.tensor(_LENGTHS)
    x = draw(len(_LENGTHS), max(_LENGTHS), _FEATURES, step=1 / 8)
    x[torch.arange(x.shape[1]) >= lengths[:, None]] = torch.nan
    weights = [draw(_GROUPS, _FEATURES, width, step=1 / 128) for width in _WIDTHS]
    biases = [draw(_GROUPS, step=1 / 8) for _ in _WIDTHS]
    return x, weights, biases, lengths, draw(*x.shape[:2], _GROUPS, step=1 / 4)
