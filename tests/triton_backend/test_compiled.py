"""The real launchers, down to machine code, with a driver that has a target but no GPU."""

import itertools
import re
import subprocess
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch

from .tiles import PRODUCTS, TILES, kernels, use_tile

triton = pytest.importorskip("triton")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(kernels.INTERPRETED, reason="TRITON_INTERPRET is set"),
]

DTYPES = {
    "half": torch.bfloat16,
    "tf32": torch.float32,
    "float32": torch.float32,
    "float64": torch.float64,
}
# The most shared memory that a block may have.
KIB = {80: 163, 89: 99, 90: 227}


@pytest.fixture
def compile_for(monkeypatch):
    """`compile_for(arch)` makes launches compile and stop, and returns their kernels by name."""
    run = triton.JITFunction.run

    def start(arch):
        driver = SimpleNamespace(
            get_current_device=lambda: f"sm_{arch}",
            get_current_stream=lambda device: 0,
            get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", arch, 32),
        )
        compiled = defaultdict(dict)

        def compile_only(function, *args, warmup, **options):
            kernel = run(function, *args, warmup=True, **options)
            compiled[function.__name__][kernel.hash] = kernel

        monkeypatch.setattr(triton.runtime.jit, "driver", SimpleNamespace(active=driver))
        monkeypatch.setattr(triton.JITFunction, "run", compile_only)
        return compiled

    return start


def step(dtype, batch=8, words=32, dim=300, groups=16, widths=(3, 5, 7), **changes):
    """Forward and backward on the paper's layer. Meta tensors have shapes and no memory."""
    options = {"tf32": False, "activation": "tanh", "optional": True, "summed": False} | changes
    x = torch.empty(batch, words, dim, dtype=dtype, device="meta")
    weights = [x.new_empty(groups, dim, width) for width in widths]
    biases = [x.new_empty(groups) for _ in widths] if options["optional"] else []
    lengths = x.new_empty(batch, dtype=torch.int64) if options["optional"] else None
    rest = (lengths, options["activation"])
    out, winner = kernels.conv_max_forward(x, weights, biases, *rest, allow_tf32=options["tf32"])
    grad_out = x.new_empty(()).expand_as(out) if options["summed"] else out
    kernels.conv_max_backward(
        grad_out, x, weights, out, winner, *rest, True, True, allow_tf32=options["tf32"]
    )


def stack_bytes(kernel, folder):
    (folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", folder / "kernel.cubin"]
    return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize(("row", "i"), TILES)
def test_every_tile_on_the_papers_layer(compile_for, monkeypatch, tmp_path, arch, row, i):
    use_tile(monkeypatch, row, i)
    compiled = compile_for(arch)
    step(DTYPES[row], tf32=row == "tf32")

    assert set(compiled) == {*PRODUCTS, "_pack", "_route", "_add_parts"}
    for name, variants in compiled.items():
        for kernel in variants.values():
            ptx = kernel.asm["ptx"]
            assert kernel.metadata.shared <= 1024 * KIB[arch if i else 89], name
            if i == 0 or arch == 90:  # The larger tiles are for Hopper.
                assert stack_bytes(kernel, tmp_path) == 0, f"{name} spills registers"
            assert not re.search(r"\b(atom|red)\.", ptx), name
            assert (".tf32" in ptx) == (row == "tf32" and name in PRODUCTS), name
            if name in PRODUCTS and row == "half":
                assert_fed_tensor_cores(ptx, arch, "bf16")


def assert_fed_tensor_cores(ptx, arch, kind):
    instruction = "wgmma.mma_async" if arch == 90 else "mma.sync"
    assert re.search(rf"{instruction}\S*\.f32\.{kind}\.{kind}", ptx)
    assert "cp.async" in ptx
    # The forward kernel loads its biases singly; a tile loaded so would take many more.
    assert len(re.findall(r"ld\.global\S*\.b16", ptx)) <= 12


@pytest.mark.parametrize("arch", [80, 90])
def test_float16_takes_tensor_cores(compile_for, arch):
    compiled = compile_for(arch)
    step(torch.float16)
    for name in PRODUCTS:
        (kernel,) = compiled[name].values()
        assert_fed_tensor_cores(kernel.asm["ptx"], arch, "f16")


@pytest.mark.parametrize(
    ("arch", "dtype", "layer"),
    [
        (90, torch.bfloat16, {"dim": 1, "groups": 1, "widths": (1,), "optional": False}),
        (90, torch.float16, {"dim": 13, "groups": 19, "widths": (9, 1, 35), "activation": "relu"}),
        (80, torch.float32, {"dim": 6, "widths": (3,), "tf32": True, "activation": "identity"}),
        (89, torch.float64, {"dim": 7, "groups": 3, "widths": (1, 3, 5, 7, 9, 11, 13, 15)}),
    ],
)
def test_other_layers_compile(compile_for, arch, dtype, layer):
    compiled = compile_for(arch)
    step(dtype, **layer)
    sizes = [
        kernel.metadata.shared for variants in compiled.values() for kernel in variants.values()
    ]
    assert 0 < max(sizes) <= 1024 * KIB[89]


def test_new_lengths_compile_nothing(compile_for, monkeypatch):
    monkeypatch.setattr(kernels.launch, "TUNE_FROM", float("inf"))
    compiled = compile_for(90)
    step(torch.bfloat16)
    first = {name: set(variants) for name, variants in compiled.items()}
    sizes = itertools.product((1, 2, 16, 70_001), (1, 3, 13, 16, 100_000), (False, True))
    for batch, words, summed in sizes:
        step(torch.bfloat16, batch, words, summed=summed)
    assert {name: set(variants) for name, variants in compiled.items()} == first
