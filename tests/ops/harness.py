"""Inputs for the kernel suite, and its one rule for "equal to the reference"."""

from dataclasses import dataclass, replace

import torch

import hmlgsn_fast as hf
from hmlgsn_fast import reference
from hmlgsn_fast.ops.backends import cpu

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]


# The C++ kernels take Toom-Cook's method for words at least this wide.
TOOM_COOK_FEATURES = 32


def toom_cook_gain(words=4, taps=5):
    """How many times the direct method's rounding error the largest transform has.

    A product's error is in proportion to its size, and interpolation adds those of all the points.
    Independent errors add in squares; the direct method's are those of `taps` plain products.
    """
    points = torch.tensor([0, 1, -1, 2, -2, 0.5, -0.5], dtype=torch.float64)

    def evaluation(count):
        infinity = torch.eye(count, dtype=torch.float64)[-1:]
        return torch.cat([points[:, None] ** torch.arange(count), infinity])

    sizes = evaluation(words).square().sum(1) * evaluation(taps).square().sum(1)
    squares = evaluation(words + taps - 1).inverse().square() @ sizes
    # Coefficients a block apart are added into one output.
    return float((squares.view(-1, words).sum(0).max() / taps).sqrt())


def gain_for(backend, x):
    wide = x.shape[-1] >= TOOM_COOK_FEATURES and x.itemsize >= 4
    return toom_cook_gain() if backend == "cpu" and wide and not cpu.native().direct else 1


def assert_accurate(actual, exact, rounded, what="result", gain=1):
    """`actual` may be as far from `exact` as a few times the reference's own error.

    `exact` is the reference in float64, and `rounded` the reference in the dtype under test. Its
    error can be zero by luck, so a few units in the last place are always allowed; in float64,
    where it cannot be measured, that allowance stands for the order of summation. `gain` is
    how much the method under test magnifies rounding errors.
    """
    assert actual.shape == exact.shape, what
    assert actual.dtype == rounded.dtype, what
    if exact.numel() == 0:
        return
    last_places = {8: 256, 4: 8, 2: 1}[actual.itemsize] * torch.finfo(actual.dtype).eps
    actual, exact, rounded = (t.detach().cpu().double() for t in (actual, exact, rounded))
    allowed = 4 * gain * (rounded - exact).abs().max() + last_places * exact.abs().max().clamp(
        min=1
    )
    error = (actual - exact).abs().max()
    assert error <= allowed, f"{what} is off by {error:.3g}, and {allowed:.3g} is allowed"


def fill_padding(values, lengths, fill=float("nan")):
    if lengths is None:
        return values
    real = torch.arange(values.shape[1]) < lengths.cpu()[:, None]
    return torch.where(real[:, :, None].to(values.device), values, fill)


@dataclass
class Case:
    x: torch.Tensor
    weights: list
    biases: list
    lengths: torch.Tensor | None
    grad_out: torch.Tensor
    activation: str = "tanh"

    def map(self, change):
        return replace(
            self,
            x=change(self.x),
            weights=[change(weight) for weight in self.weights],
            biases=[change(bias) for bias in self.biases],
            grad_out=change(self.grad_out),
        )

    def to(self, *args):
        return self.map(lambda tensor: tensor.to(*args))

    def with_grad(self):
        return self.map(lambda tensor: tensor.detach().requires_grad_())

    @property
    def leaves(self):
        return [self.x, *self.weights, *self.biases]

    def forward(self, backend):
        arguments = (self.x, self.weights, self.biases, self.lengths)
        return hf.multi_width_conv_max(*arguments, activation=self.activation, backend=backend)

    def results(self, backend):
        """The output, then the gradients of x, the weights and the biases."""
        case = self.with_grad()
        out = case.forward(backend)
        return [out.detach(), *torch.autograd.grad(out, case.leaves, self.grad_out)]


def make_case(
    lengths=(5, 0, 1, 7),
    features=6,
    groups=3,
    widths=(3, 5, 7),
    *,
    positions=None,
    padded=True,
    bias=True,
    activation="tanh",
    dtype=torch.float32,
    seed=0,
):
    """Random inputs with NaN in all padding."""
    generator = torch.Generator().manual_seed(seed)
    positions = max(lengths, default=0) if positions is None else positions

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    ends = torch.tensor(lengths, dtype=torch.int64) if padded else None
    case = Case(
        x=fill_padding(normal(len(lengths), positions, features), ends),
        weights=[normal(groups, features, k) / max(1, features * k) ** 0.5 for k in widths],
        biases=[normal(groups) / 4 for _ in widths if bias],
        lengths=ends,
        grad_out=fill_padding(normal(len(lengths), positions, groups), ends),
        activation=activation,
    )
    return without_close_calls(case.to(dtype))


def without_close_calls(case):
    """Sends no gradient where rounding could pick another winner, or the other side of a ReLU."""
    exact = case.to(torch.float64)
    sums = [
        reference.multi_width_conv_max(
            exact.x, [w], exact.biases[i : i + 1], case.lengths, "identity"
        )
        for i, w in enumerate(exact.weights)
    ]
    sums.append(torch.full_like(sums[0], 0 if case.activation == "relu" else -torch.inf))
    if case.activation == "tanh":
        sums[:-1] = [values.tanh() for values in sums[:-1]]
    first, second = torch.stack(sums).topk(2, dim=0).values
    close = first - second < 4 * max(torch.finfo(case.x.dtype).eps, 1e-5) * first.abs().clamp(min=1)
    return replace(case, grad_out=torch.where(close & ~case.grad_out.isnan(), 0, case.grad_out))


def assert_matches_reference(case, target, change=lambda tensor: tensor):
    actual = case.to(target.device).map(change).results(target.backend)
    exact, rounded = case.to(torch.float64).results("reference"), case.results("reference")
    names = ["out", "grad_x", *(f"gradient of parameter {i}" for i in range(len(actual) - 2))]
    for values in zip(actual, exact, rounded, names, strict=True):
        assert_accurate(*values, gain=gain_for(target.backend, case.x))


def assert_same_bits(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=0, equal_nan=True)


def transposed(tensor):
    order = tuple(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def spread_out(tensor):
    """Every other value of a larger tensor of NaN, in each dimension."""
    room = tensor.new_full([2 * size + 1 for size in tensor.shape], float("nan"))
    return room[(slice(1, None, 2),) * tensor.dim()].copy_(tensor)


def misaligned(tensor):
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


LAYOUTS = [transposed, spread_out, misaligned]
