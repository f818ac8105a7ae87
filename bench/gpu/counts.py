"""Counts what the GPU path does, with no GPU: `python -m bench.gpu.counts`.

Launches and copied bytes come from the emulated GPU of tests/cuda. Instructions and spills come
from the machine code of the installed module. None of these is a time.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import hmlgsn_fast as hf
from hmlgsn_fast._support.markdown import table
from hmlgsn_fast.model.modules import ModuleEncoder
from hmlgsn_fast.model.parts import load_model
from hmlgsn_fast.ops import route
from hmlgsn_fast.ops.backends import cuda, cudnn

from ..workloads import FEATURES, GROUPS
from . import sass
from .layer import WORDS

emulation: Any = import_module("tests.cuda.emulation")  # By name, since the tests have no types.

SENTENCES = 16
# Each Arithmetic, as it is mangled in a kernel's name.
ARITHMETICS = {"bfloat16": "I13__nv_bfloat16Lb1E", "TF32": "IfLb1E", "float32": "IfLb0E"}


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
        mock.patch.object(route, "_in_dispatch_mode", return_value=False),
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
    cudnn.flatten(net.rnn)
    x = torch.ones(SENTENCES, WORDS, FEATURES, dtype=torch.bfloat16)
    lengths = torch.full((SENTENCES,), WORDS)

    def on_a_gpu(*arguments: Any, recur: Any = cudnn.recur) -> tuple[Tensor, Tensor]:
        return recur(*arguments[:-1], copies)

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


def weight_bytes_per_block(dtype: torch.dtype) -> int:
    """What a forward call of one word copies into shared memory, beside that word."""
    layer = hf.GroupCNN(FEATURES, backend="cuda", dtype=dtype)
    x = torch.ones(1, 1, FEATURES, dtype=dtype)
    with torch.no_grad(), emulation.emulated_gpu(shared_bytes=emulation.SM_90) as gpu:
        layer(x)
    return int(gpu.copied_bytes) - x.nbytes


def uploads(texts: Sequence[str]) -> tuple[int, float]:
    """Arrays sent by `en-first`'s second call, and their bytes for each token."""
    parts = load_model()
    encoder = ModuleEncoder(parts.network, parts.lexicon, "cpu")
    tokens = parts.lexicon.tokenize(texts)
    with torch.no_grad():
        encoder.on_gpu(tokens, [np.arange(len(texts))], torch.empty(0))
        with mock.patch.object(torch, "from_numpy", wraps=torch.from_numpy) as sent:
            encoder.on_gpu(tokens, [np.arange(len(texts))], torch.empty(0))
    return sent.call_count, sum(call.args[0].nbytes for call in sent.mock_calls) / len(tokens.ids)


def inner_loops(binary: Path, arithmetic: str) -> list[tuple[int, int]]:
    """Instructions, and the products among them, in each innermost loop of the forward kernel."""
    (name,) = (
        name
        for architecture, name in sass.stack_bytes(binary)
        if architecture == "sm_90" and "forward_kernel" in name and ARITHMETICS[arithmetic] in name
    )
    code = sass.parse(sass.cuobjdump("--dump-sass", "-arch", "sm_90", "--function", name, binary))
    product = "FFMA" if arithmetic == "float32" else "HMMA"
    loops = [loop for loop in sass.loops(code) if _count(loop, product)]
    innermost = (loop for loop in loops if not any(other[-1] in loop[:-1] for other in loops))
    return sorted((len(loop), _count(loop, product)) for loop in innermost)


def _count(code: list[sass.Instruction], opcode: str) -> int:
    return sum(instruction.opcode.startswith(opcode) for instruction in code)


def print_emulated_counts() -> None:
    rows = []
    for backward in (False, True):
        fused, plain = (network_counts(name, backward=backward) for name in ("cuda", "reference"))
        parts = fused | {"around cuDNN, in plain torch": plain["around cuDNN"]}
        step = "with backward" if backward else "forward"
        rows += [(step, part, str(n), f"{size:.2f}") for part, (n, size) in parts.items()]
    print(f"`encode` of {SENTENCES} sentences of {WORDS} words, in bfloat16:\n")
    print(table(("pass", "part", "launches", "bytes / input's"), rows))
    for dtype in (torch.bfloat16, torch.float32):
        print(f"In {dtype}, a block copies {weight_bytes_per_block(dtype):,} bytes of weights.")
    count, size = uploads(["A man is playing a guitar in the kitchen."] * 64)
    print(f"64 texts take {count} upload, of {size:.1f} bytes a token.")


def print_compiled_counts(binary: Path) -> None:
    loops = partial(inner_loops, binary)
    rows = [
        (name, ", ".join(f"{n} ({products})" for n, products in loops(name)))
        for name in ARITHMETICS
    ]
    print(table(("forward, on sm_90", "instructions (products) in each inner loop"), rows))
    stacks = sass.stack_bytes(binary)
    architectures = ", ".join(sorted({architecture for architecture, _ in stacks}))
    print(f"{len(stacks)} kernels for {architectures} spill {sum(stacks.values())} bytes.")


def main() -> int:
    if emulation.is_sanitized():
        print_emulated_counts()
        return 0
    if cuda._cuda is None or not emulation.is_possible():
        sys.exit("the counts need the CUDA module, and GCC 12 or later with AddressSanitizer")
    emulation.build()
    result = emulation.run_python("-m", "bench.gpu.counts")
    print(result.stdout + result.stderr)
    print_compiled_counts(Path(cuda._cuda.__file__))
    return int(result.returncode)


if __name__ == "__main__":
    sys.exit(main())
