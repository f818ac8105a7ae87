"""Inputs of small whole numbers. Every precision sums them exactly, so results must be equal."""

from dataclasses import dataclass

import torch

from hmlgsn_fast import reference
from hmlgsn_fast.ops.backends import cuda
from hmlgsn_fast.ops.conv.call import Backward, Call, Filters, Options

PRECISIONS = {
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "tf32": torch.float32,
    "float32": torch.float32,
    "float64": torch.float64,
}


@dataclass
class Example:
    precision: str
    x: torch.Tensor
    weights: list
    biases: list
    lengths: torch.Tensor
    grad_out: torch.Tensor

    def run(self, need_x=True, need_weights=True):
        """out, winner, grad_x, then the gradients of the weights and of the biases."""
        out, winner = self.forward()
        with self._tf32():
            grad_x, grad_weights, grad_biases = cuda.conv_backward(
                Backward(self._call(), self.grad_out, out, winner, need_x, need_weights)
            )
        return [out, winner, grad_x, *grad_weights, *grad_biases]

    def forward(self):
        with self._tf32():
            return cuda.conv_forward(self._call())

    def _call(self):
        return Call(Filters(self.weights, self.biases, Options("identity")), self.x, self.lengths)

    def expected(self):
        inputs = [t.cpu().double().requires_grad_() for t in (self.x, *self.weights, *self.biases)]
        count = len(self.weights)
        out, winner = reference.conv_max_with_winner(
            inputs[0], inputs[1 : 1 + count], inputs[1 + count :], self.lengths.cpu(), "identity"
        )
        grads = torch.autograd.grad(out, inputs, self.grad_out.cpu().double())
        return [out.detach().to(self.x.dtype), winner, *(grad.to(self.x.dtype) for grad in grads)]

    def check(self):
        for index, (got, expected) in enumerate(zip(self.run(), self.expected(), strict=True)):
            assert torch.equal(got.cpu(), expected), f"result {index} differs from the reference"

    def _tf32(self):
        return torch.backends.cudnn.flags(enabled=True, allow_tf32=self.precision == "tf32")


def example(precision, lengths, features, groups=16, widths=(3, 5, 7), padded=None, device="cpu"):
    """Padding is NaN, and whole numbers make ties between widths common."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randint(-2, 3, shape, generator=generator).to(device, PRECISIONS[precision])

    lengths = torch.as_tensor(lengths, device=device)
    padded = padded or int(lengths.max())
    padding = (torch.arange(padded, device=device) >= lengths[:, None])[:, :, None]
    return Example(
        precision,
        draw(len(lengths), padded, features).masked_fill(padding, torch.nan),
        [draw(groups, features, width) for width in widths],
        [draw(groups) for _ in widths],
        lengths,
        draw(len(lengths), padded, groups).masked_fill(padding, torch.nan),
    )


def ragged(sentences, longest):
    generator = torch.Generator().manual_seed(1)
    return torch.randint(0, longest + 1, (sentences,), generator=generator)
