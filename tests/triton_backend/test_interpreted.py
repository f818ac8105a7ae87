"""The suite that every backend shares, on the Triton kernels under the interpreter."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

ROOT = Path(__file__).resolve().parents[2]
FILES = [
    *sorted(ROOT.glob("tests/ops/test_conv_max*.py")),
    Path(__file__).with_name("kernel_cases.py"),
]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_under_the_interpreter(file):
    """In a process of its own, since Triton reads the switch when it is imported."""
    options = ["-q", "-rs", "-p", "no:cacheprovider", "--targets=triton", "-k", "triton"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", str(file), *options],
        cwd=ROOT,
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    if run.returncode == pytest.ExitCode.NO_TESTS_COLLECTED:
        pytest.skip("no test in this file takes a target")
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(r"\d+ passed", run.stdout), run.stdout
