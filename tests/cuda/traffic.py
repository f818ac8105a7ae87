"""Counts the launches and the bytes of the GPU path, on the emulated GPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import hmlgsn_fast as hf
from hmlgsn_fast.ops import torch_state
from hmlgsn_fast.ops.backends import cuda, cudnn

from . import emulation

SENTENCES, WORDS, FEATURES, GROUPS = 16, 32, 300, 16


class Traffic(TorchDispatchMode):
    """Counts torch's kernels. Each array that a kernel takes or gives counts once, and whole."""

    launches: int = 0
    bytes: int = 0

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if "empty" in operator.name():  # What one of our kernels will write.
            self.bytes += result.nbytes
        elif not operator.is_view:
            read = () if "zeros" in operator.name() else args
            self.launches += 1
            self.bytes += sum(map(_bytes_in, tree_leaves((read, result))))
        return result


class _Uncounted(torch.autograd.Function):
    """Stands in for cuDNN, whose own kernels cannot be counted here, with arrays of its shapes."""

    @staticmethod
    def forward(ctx: Any, words: Tensor, *weights: Tensor) -> Tensor:
        ctx.shapes = [tensor.shape for tensor in (words, *weights)]
        return _Uncounted.zeros((*words.shape[:2], weights[1].shape[1]))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        grad.contiguous()  # torch copies what is not, and so does `_gru`.
        return tuple(map(_Uncounted.zeros, ctx.shapes))

    @staticmethod
    def zeros(shape: Sequence[int]) -> Tensor:
        return torch.frombuffer(bytearray(2 * math.prod(shape)), dtype=torch.bfloat16).view(*shape)


def _gru(words: Tensor, start: Tensor, weights: Sequence[Tensor], *_: Any) -> tuple[Tensor, Tensor]:
    return _Uncounted.apply(words.contiguous(), *weights), start


def _bytes_in(value: Any) -> int:
    if not isinstance(value, Tensor):
        return 0
    sizes = (size for size, stride in zip(value.shape, value.stride(), strict=True) if stride)
    return math.prod(sizes) * value.itemsize


@contextmanager
def _counting() -> Iterator[Traffic]:
    traffic, strided = Traffic(), cuda.strided

    def read(tensor: Tensor | None) -> Any:
        traffic.bytes += _bytes_in(tensor)
        return strided(tensor)

    with (
        emulation.emulated_gpu(shared_bytes=emulation.SM_90) as gpu,
        mock.patch.object(cuda, "strided", read),
        mock.patch.object(torch, "gru", _gru),
        # Or the layers would take the counting for a tracer.
        mock.patch.object(torch_state, "in_dispatch_mode", return_value=False),
        traffic,
    ):
        before = gpu.launches
        yield traffic
        traffic.launches += gpu.launches - before


def network_counts(copies: str, *, backward: bool) -> dict[str, tuple[int, float]]:
    """Launches beside cuDNN's, and bytes as a multiple of the input's, for the paper's `encode`.

    `copies` is the backend for those around cuDNN. Word vectors are frozen, as in the paper.
    """
    net: Any = hf.HMLGSN(FEATURES, backend="cuda").bfloat16().eval()
    cudnn.flatten(net.rnn.weights)
    x = torch.ones(SENTENCES, WORDS, FEATURES, dtype=torch.bfloat16)
    lengths = torch.full((SENTENCES,), WORDS)

    def on_a_gpu(*arguments: Any, recur: Any = cudnn.recur, backend: str) -> tuple[Tensor, Tensor]:
        return recur(*arguments, backend=copies)

    def count(run: Callable[..., Tensor], module: torch.nn.Module, *shape: int) -> Traffic:
        grad = x.new_ones(shape)
        with torch.set_grad_enabled(backward), _counting() as traffic:
            out = run(x, lengths)
            if backward:
                torch.autograd.grad(out, list(module.parameters()), grad)
        return traffic

    with mock.patch.object(cudnn, "recur", on_a_gpu):
        whole = count(net.encode, net, SENTENCES, net.output_size)
    layer = count(net.cnn, net.cnn, SENTENCES, WORDS, GROUPS)
    return {
        "the convolution": (layer.launches, layer.bytes / x.nbytes),
        "around cuDNN": (whole.launches - layer.launches, (whole.bytes - layer.bytes) / x.nbytes),
    }
