"""What nvcc made of the kernels, read from the module that ships."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

from build_tools import cuda as build
from hmlgsn_fast.ops.backends import cuda

from . import sass

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not build.wanted(), reason="the CUDA module is not built here"),
]

TILED_KERNELS = ["forward_kernel", "input_gradient_kernel", "weight_gradient_kernel"]
# Each Arithmetic as it is mangled in a kernel's name, and the tensor-core instruction that it uses.
INSTRUCTIONS = {
    "I6__halfLb1E": {"m16n8k16.row.col.f32.f16.f16.f32"},
    "I13__nv_bfloat16Lb1E": {"m16n8k16.row.col.f32.bf16.bf16.f32"},
    "IfLb1E": {"m16n8k8.row.col.f32.tf32.tf32.f32"},
    "IfLb0E": set(),
    "IdLb0E": set(),
}


def module():
    assert cuda._cuda is not None, cuda.unavailable(torch.device("cuda"))
    return Path(cuda._cuda.__file__)


@pytest.fixture(scope="module")
def ptx():
    if f"compute_{build.OLDEST}" not in build.architectures():
        pytest.skip("TORCH_CUDA_ARCH_LIST asks for no PTX")
    entries = sass.cuobjdump("--dump-ptx", module()).split(".entry ")[1:]
    return {entry.partition("(")[0]: entry for entry in entries}


def test_no_variant_spills_on_any_architecture():
    stacks = sass.stack_bytes(module())
    for architecture in (code for code in build.architectures() if code.startswith("sm_")):
        for kernel in TILED_KERNELS:
            variants = [name for code, name in stacks if code == architecture and kernel in name]
            assert len(variants) == len(INSTRUCTIONS)
    assert {variant: stack for variant, stack in stacks.items() if stack} == {}


@pytest.mark.parametrize("kernel", TILED_KERNELS)
@pytest.mark.parametrize("arithmetic", INSTRUCTIONS)
def test_tensor_cores_are_used_just_where_they_should_be(ptx, kernel, arithmetic):
    [code] = [code for name, code in ptx.items() if kernel in name and arithmetic in name]
    assert set(re.findall(r"mma\.sync\.aligned\.(\S+)", code)) == INSTRUCTIONS[arithmetic]
    assert "cp.async" in code


@pytest.mark.parametrize("kernel", TILED_KERNELS[:2])
def test_tf32_weights_are_rounded_once_when_they_are_packed(ptx, kernel):
    [code] = [code for name, code in ptx.items() if kernel in name and "IfLb1E" in name]
    products = re.findall(r"mma\.sync\S+ \{.*?\}, \{(.*?)\}, \{(.*?)\}", code)
    words, weights = (
        set(re.findall(r"%\w+", " ".join(side))) for side in zip(*products, strict=True)
    )
    rounded = set(re.findall(r"cvt\.rna\.tf32\.f32 (%\w+)", code))
    assert words == rounded
    assert not weights & rounded


def inner_loops(arithmetic):
    """Instructions, and the products among them, in each innermost loop of the forward kernel."""
    if "sm_90" not in build.architectures():
        pytest.skip("TORCH_CUDA_ARCH_LIST leaves out sm_90")
    [name] = [
        name
        for architecture, name in sass.stack_bytes(module())
        if architecture == "sm_90" and "forward_kernel" in name and arithmetic in name
    ]
    code = sass.parse(sass.cuobjdump("--dump-sass", "-arch", "sm_90", "--function", name, module()))
    opcode = "HMMA" if INSTRUCTIONS[arithmetic] else "FFMA"

    def products(loop):
        return sum(instruction.opcode.startswith(opcode) for instruction in loop)

    loops = list(filter(products, sass.loops(code)))
    innermost = (loop for loop in loops if not any(other[-1] in loop[:-1] for other in loops))
    return sorted((len(loop), products(loop)) for loop in innermost)


def test_exact_float32_has_a_quarter_size_loop_for_small_batches():
    products = [products for _, products in inner_loops("IfLb0E")]
    assert products == [words * 16 * filters for words in (2, 8) for filters in (1, 2, 3)]


@pytest.mark.parametrize(
    ("arithmetic", "longest"),
    [("I13__nv_bfloat16Lb1E", (198, 96)), ("IfLb1E", (395, 96)), ("IfLb0E", (419, 384))],
)
def test_inner_loops_have_the_documented_instructions(arithmetic, longest):
    if "release 13.0," not in subprocess.check_output([build.tool(), "--version"], text=True):
        pytest.skip("the counts are those of nvcc 13.0")
    assert inner_loops(arithmetic)[-1] == longest


def test_no_kernel_uses_an_atomic(ptx):
    assert len(ptx) > len(TILED_KERNELS) * len(INSTRUCTIONS)
    assert [name for name, code in ptx.items() if re.search(r"\b(atom|red)\.", code)] == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_the_module_loads_and_says_why_it_cannot_run():
    assert "sees no NVIDIA GPU" in cuda.unavailable(torch.device("cuda"))
    with pytest.raises(RuntimeError, match="CUDA could not select the device"):
        cuda._cuda.check_device(0)
