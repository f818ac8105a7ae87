"""Other builds of the CPU kernels: sanitised, with AVX-512's tiling, and broken on purpose."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from build_tools import cpu, ninja

ROOT = Path(__file__).resolve().parents[2]
KERNEL_TESTS = [
    "tests/ops/test_conv_max_values.py",
    "tests/ops/test_conv_max_promises.py",
    "tests/ops/test_toom_cook.py",
    "tests/ops/test_conv1d.py",
    "tests/ops/test_gru.py",
    "tests/ops/test_torch_rnn.py",
    "tests/ops/test_halves.py",
    "tests/ops/test_by_word.py",
    "tests/ops/test_routes.py",
    "tests/ops/test_misfits.py",
    "tests/nn/test_freeze.py",
    "tests/ops/test_cpu_threads.py",
    "tests/inference/test_folded.py",
    "tests/inference/test_int16.py::test_word_vectors_of_any_size_fit",
    "tests/text/test_tokenizing.py::test_results_do_not_depend_on_what_the_cache_has_held",
    "tests/text/test_tokenizing.py::test_texts_are_split_where_python_splits_them",
]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="builds with GCC's options"),
]


def build(folder, **options):
    module = folder / "_cpu.so"
    ninja.run(cpu.steps(folder, module, **options), folder)
    return module


def run_suite(module, *arguments, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    environment = {**os.environ, "HMLGSN_TEST_CPU_MODULE": str(module), **environment}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def library(name):
    command = [*ninja.compiler(), f"-print-file-name={name}"]
    path = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    if not Path(path).is_file():
        pytest.skip(f"the compiler has no {name}")
    return path


def test_the_suite_passes_under_the_sanitisers(tmp_path):
    # Python is not built with ASan, so its runtime must be loaded first.
    preload = f"{library('libasan.so')} {library('libstdc++.so')}"
    flags = ["-O1", "-g1", "-DHMLGSN_CHECKED", "-fsanitize=address,signed-integer-overflow,bounds"]
    # The baseline's place goes to 64-byte vectors, which no other test has without AVX-512.
    sets = {"baseline": ["-DHMLGSN_WIDE_VECTORS", "-Wno-psabi"]}
    if "avx2" in cpu.SETS:
        sets["avx2"] = cpu.SETS["avx2"]
    flags = [*flags, "-fno-sanitize-recover"]
    module, text = build(tmp_path, sets=sets, flags=flags), tmp_path / "text/_text.so"
    ninja.run(cpu.text_steps(text.parent, text, sets=sets, flags=flags), text.parent)
    arguments = [
        *KERNEL_TESTS,
        "--capture=sys",
        "-k",
        "not opcheck and not gradgradcheck and not compile and not starts",
    ]
    result = run_suite(
        module,
        *arguments,
        LD_PRELOAD=preload,
        ASAN_OPTIONS="detect_leaks=0",
        HMLGSN_TEST_TEXT_MODULE=str(text),
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]


MUTATIONS = {
    "a tap offset": (
        "cpu/conv/plan.h",
        ("line.left - (end - 1)", "line.left - (line.width - 1 - first)"),
        "test_the_papers_shape",
    ),
    "the tie rule": (
        "common/activations.h",
        ("~(candidate <= best)", "~(candidate < best)"),
        "test_a_tie_goes_to_the_first_width",
    ),
}


def test_the_suite_catches_broken_kernels(tmp_path):
    sources = tmp_path / "sources"
    for name, (file, (right, wrong), test) in MUTATIONS.items():
        shutil.copytree(ninja.SOURCES, sources, dirs_exist_ok=True)
        text = (sources / file).read_text()
        assert text.count(right) == 1, name
        (sources / file).write_text(text.replace(right, wrong))
        module = build(tmp_path, sources=sources / "cpu", sets={"baseline": []}, flags=["-O0"])
        result = run_suite(module, *KERNEL_TESTS[:2], "-k", f"{test} or test_padding_is_never_read")
        assert re.search(rf"FAILED \S+::{test}", result.stdout), name + result.stdout[-2000:]
        assert " 1 passed" in result.stdout, name
