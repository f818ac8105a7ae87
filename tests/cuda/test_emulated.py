"""The CUDA source passes the kernel suite on the emulated GPU, which catches planted faults."""

import re
import shutil

import pytest

from build_tools import ninja

from . import emulation

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not emulation.is_possible(), reason="needs Linux, and GCC 12 or later with AddressSanitizer"
    ),
]

SHARED_SUITE = sorted(emulation.ROOT.glob("tests/ops/test_conv_max_*.py"))
OWN_CASES = sorted(emulation.ROOT.glob("tests/cuda/*_cases.py"))


@pytest.mark.parametrize("files", [SHARED_SUITE, OWN_CASES], ids=["shared_suite", "own_cases"])
def test_suite_passes(files):
    # Python-level capture alone, so that a sanitizer's last words get through.
    options = ["-q", "--capture=sys", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    result = emulation.run_python("-m", "pytest", "--targets=cuda_emulated", *options, *files)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\b\d{2,} passed", result.stdout), result.stdout


WRONG_RESULT = "differs from the reference"
# The kernel to rebuild, the file to change, its text before and after, and what must be reported.
FAULTS = {
    "no_barrier_before_multiplying": (
        "weight_gradient",
        "weight_gradient.cu",
        "__syncthreads();  // one tile has arrived",
        "// one tile has arrived",
        "cp.async is misaligned",  # from an offset that was not written yet
    ),
    "no_barrier_before_refilling_the_panel": (
        "forward",
        "convolution.cuh",
        "__syncthreads();  // every warp is done",
        "// every warp is done",
        WRONG_RESULT,
    ),
    "halo_one_row_short": (
        "forward",
        "convolution.cuh",
        "kRows = Tile::kWords + 2 * kHalo;",
        "kRows = Tile::kWords + 2 * kHalo - 1;",
        WRONG_RESULT,
    ),
    "bias_read_past_the_last_group": (
        "forward",
        "forward.cu",
        "group() + c < p_.convolution.columns",
        "group() + c <= p_.convolution.columns",
        "AddressSanitizer: heap-buffer-overflow",
    ),
    "copies_wider_than_the_alignment": (
        "forward",
        "rows.cuh",
        "borders % piece_bytes != 0",
        "2 * borders % piece_bytes != 0",
        "cp.async is misaligned",
    ),
}
# Full tiles, rows aligned to 8 bytes, and more weights than the panel holds. A fault ends its
# process, so each module gets a fork, which spares importing torch again.
PROBE = """
import os, sys
from tests.cuda.emulation import emulated_gpu
from tests.cuda.exact import example

for module in sys.argv[1:]:
    if os.fork() == 0:
        with emulated_gpu(processors=1, module=module):
            example("bfloat16", [600], features=68, groups=3).check()
        os._exit(0)
    print(f"\\nprobe ended with {os.wait()[1]}", file=sys.stderr)
"""


def test_planted_faults_are_caught_and_the_probe_passes_without_them(tmp_path):
    objects = emulation.build()
    modules = [_build_with(fault, objects, tmp_path / fault) for fault in FAULTS]
    result = emulation.run_python("-c", PROBE, emulation.MODULE, *modules)
    sound, *faulty = re.findall(r"(.*?)probe ended with (\d+)", result.stderr, re.DOTALL)
    assert sound[1] == "0", sound[0]
    for fault, (output, status) in zip(FAULTS, faulty, strict=True):
        assert status != "0", f"{fault} was not caught"
        assert FAULTS[fault][-1] in output, f"{fault}: {output}"


def _build_with(fault, objects, folder):
    kernel, file, before, after, _ = FAULTS[fault]
    sources = shutil.copytree(emulation.KERNELS, folder / "sources")
    _replace(sources / file, before, after)
    # The probe needs one precision of the five, and that compiles in a fraction of the time.
    launch = sources / "launch.cuh"
    launch.write_text(
        re.sub(r"Arithmetic<.*>", "Arithmetic<__nv_bfloat16, true>", launch.read_text())
    )
    changed = emulation.kernel_step(sources / f"{kernel}.cu", folder)
    objects = [changed.output, *(path for path in objects if path.stem != kernel)]
    ninja.run([changed, emulation.link_step(objects, folder / "_cuda.so")], folder)
    return folder / "_cuda.so"


def _replace(path, before, after):
    text = path.read_text()
    assert text.count(before) == 1
    path.write_text(text.replace(before, after))
