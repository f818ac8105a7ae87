"""Problems so coarse that every sum is exact in float32, so results must match bit for bit."""

from dataclasses import dataclass, replace

import torch

from hmlgsn_fast import multi_width_conv_max


@dataclass(frozen=True)
class Case:
    x: torch.Tensor
    weights: list
    biases: list
    lengths: torch.Tensor | None
    grad_out: torch.Tensor

    @classmethod
    def draw(cls, batch=9, words=23, dim=300, groups=16, widths=(3, 5, 7), seed=0):
        """Ragged, with NaN in the padding."""
        generator = torch.Generator().manual_seed(seed)

        def coarse(*shape):
            return torch.randint(-4, 5, shape, generator=generator) / 4

        lengths = torch.randint(words + 1, (batch,), generator=generator)
        lengths[-1] = words
        x, grad_out = coarse(batch, words, dim), coarse(batch, words, groups)
        padding = torch.arange(words) >= lengths[:, None]
        x[padding] = grad_out[padding] = torch.nan
        weights = [coarse(groups, dim, width) for width in widths]
        return cls(x, weights, [coarse(groups) for _ in widths], lengths, grad_out)

    def to(self, device, dtype):
        return Case(
            self.x.to(device, dtype, copy=True),
            [weight.to(device, dtype, copy=True) for weight in self.weights],
            [bias.to(device, dtype, copy=True) for bias in self.biases],
            None if self.lengths is None else self.lengths.to(device, copy=True),
            self.grad_out.to(device, dtype, copy=True),
        )

    def but(self, **changes):
        return replace(self, **changes)

    def tensors(self):
        return [self.x, *self.weights, *self.biases, self.lengths, self.grad_out]

    def run(self, backend, activation="identity"):
        """The output, then the gradients of x, the weights and the biases."""
        x, *parameters = leaves = [
            tensor.detach().requires_grad_() for tensor in (self.x, *self.weights, *self.biases)
        ]
        weights, biases = parameters[: len(self.weights)], parameters[len(self.weights) :]
        out = multi_width_conv_max(
            x, weights, biases or None, self.lengths, activation=activation, backend=backend
        )
        return [out.detach(), *torch.autograd.grad(out, leaves, self.grad_out)]

    def expected(self):
        return self.to("cpu", torch.float64).run("reference")


def assert_exact(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        torch.testing.assert_close(got.cpu(), want.cpu().to(got.dtype), rtol=0, atol=0)
