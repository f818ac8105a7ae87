"""The real launchers, down to machine code, with a driver that has a target but no GPU."""

import itertools
import re
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch

from tests.cuda import sass

from .hazards import overwritten_operands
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

    def start(arch, only=None):
        driver = SimpleNamespace(
            get_current_device=lambda: f"sm_{arch}",
            get_current_stream=lambda device: 0,
            get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", arch, 32),
        )
        compiled = defaultdict(dict)

        def compile_only(function, *args, warmup, **options):
            if only is not None and function.__name__ not in only:
                return
            kernel = run(function, *args, warmup=True, **options)
            compiled[function.__name__][kernel.hash] = kernel

        monkeypatch.setattr(triton.runtime.jit, "driver", SimpleNamespace(active=driver))
        monkeypatch.setattr(kernels.launch, "architecture", lambda device: arch // 10)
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


def binary(kernel, folder):
    (folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    return folder / "kernel.cubin"


def stack_bytes(kernel, folder):
    (size,) = sass.stack_bytes(binary(kernel, folder)).values()
    return size


def races(kernel, folder):
    if "wgmma.mma_async" not in kernel.asm["ptx"]:
        return []
    code = sass.parse(sass.cuobjdump("--dump-sass", binary(kernel, folder)))
    assert any(instruction.opcode.startswith("HGMMA") for instruction in code)
    return overwritten_operands(code)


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
            assert races(kernel, tmp_path) == [], name
            assert not re.search(r"\b(atom|red)\.", ptx), name
            assert (".tf32" in ptx) == (row == "tf32" and name in PRODUCTS), name
            if name in PRODUCTS and row == "half":
                assert_fed_tensor_cores(name, ptx, arch, "bf16")


def assert_fed_tensor_cores(name, ptx, arch, kind):
    instruction = "wgmma.mma_async" if arch == 90 else "mma.sync"
    assert re.search(rf"{instruction}\S*\.f32\.{kind}\.{kind}", ptx)
    assert ("cp.async" in ptx) == ((name, arch) != ("_partial_sums", 90))
    # The forward kernel loads its biases singly; a tile loaded so would take many more.
    assert len(re.findall(r"ld\.global\S*\.b16", ptx)) <= 12


@pytest.mark.parametrize("arch", [80, 90])
def test_float16_takes_tensor_cores(compile_for, arch):
    compiled = compile_for(arch, only=PRODUCTS)
    step(torch.float16)
    for name in PRODUCTS:
        (kernel,) = compiled[name].values()
        assert_fed_tensor_cores(name, kernel.asm["ptx"], arch, "f16")


@pytest.mark.parametrize(
    ("arch", "dtype", "layer"),
    [
        (90, torch.bfloat16, {"dim": 1, "groups": 1, "widths": (1,), "optional": False}),
        (90, torch.float16, {"dim": 13, "groups": 19, "widths": (9, 1, 35), "activation": "relu"}),
        (80, torch.float32, {"dim": 6, "widths": (3,), "tf32": True, "activation": "identity"}),
        (89, torch.float64, {"dim": 7, "groups": 3, "widths": (1, 3, 5, 7, 9, 11, 13, 15)}),
    ],
)
def test_other_layers_compile(compile_for, tmp_path, arch, dtype, layer):
    compiled = compile_for(arch)
    step(dtype, **layer)
    every = [kernel for variants in compiled.values() for kernel in variants.values()]
    assert 0 < max(kernel.metadata.shared for kernel in every) <= 1024 * KIB[89]
    assert [race for kernel in every for race in races(kernel, tmp_path)] == []


@pytest.mark.parametrize(
    ("dtype", "layer"),
    [(torch.bfloat16, {"dim": 13}), (torch.float32, {"widths": (3,), "tf32": True})],
)
def test_layers_that_race_when_pipelined(compile_for, tmp_path, dtype, layer):
    """Triton 3.6 overwrites the operands of these, if it is given more than one stage."""
    compiled = compile_for(90, only=["_partial_sums"])
    step(dtype, **layer)
    (kernel,) = compiled["_partial_sums"].values()
    assert kernel.metadata.num_stages == 1
    assert "wgmma.mma_async" in kernel.asm["ptx"]
    assert races(kernel, tmp_path) == []


@pytest.mark.parametrize(("in_flight", "addresses"), [(0, []), (1, [0])])
def test_the_scan_follows_operands_round_a_loop(in_flight, addresses):
    listing = f"""
        /*0000*/       LDG.E.64 R42, desc[UR4][R2.64] ;
        /*0010*/       MOV R44, RZ ;
        /*0020*/       HGMMA.64x32x8.F32.TF32 R24, R40, gdesc[UR8], R24, gsb0 ;
        /*0030*/       WARPGROUP.DEPBAR.LE gsb0, 0x{in_flight} ;
        /*0040*/  @!P0 BRA 0x0 ;
        /*0050*/       WARPGROUP.DEPBAR.LE gsb0, 0x0 ;
        /*0060*/       MOV R40, RZ ;
        /*0070*/       EXIT ;
    """
    assert [race.address for race in overwritten_operands(sass.parse(listing))] == addresses


def test_no_product_is_pipelined_on_blackwell(compile_for):
    compiled = compile_for(100, only=PRODUCTS)
    step(torch.bfloat16)
    for name in PRODUCTS:
        (kernel,) = compiled[name].values()
        assert kernel.metadata.num_stages == 1
        assert "tcgen05.mma" in kernel.asm["ptx"]


def test_new_lengths_compile_nothing(compile_for, monkeypatch):
    monkeypatch.setattr(kernels.launch, "TUNE_FROM", float("inf"))
    compiled = compile_for(90)
    step(torch.bfloat16)
    first = {name: set(variants) for name, variants in compiled.items()}
    sizes = itertools.product((1, 2, 16, 70_001), (1, 3, 13, 16, 100_000), (False, True))
    for batch, words, summed in sizes:
        step(torch.bfloat16, batch, words, summed=summed)
    assert {name: set(variants) for name, variants in compiled.items()} == first
