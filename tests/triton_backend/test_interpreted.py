"""The suite that every backend shares, on the Triton kernels under the interpreter."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
SHARED_SUITE = sorted(ROOT.glob("tests/ops/test_conv_max*.py"))
OWN_CASES = [Path(__file__).with_name("kernel_cases.py")]


@pytest.mark.parametrize("files", [SHARED_SUITE, OWN_CASES], ids=["shared_suite", "own_cases"])
def test_under_the_interpreter(files):
    """In a process of its own, since Triton reads the switch when it is imported."""
    assert SHARED_SUITE, "the shared suite has moved"
    options = ["-q", "-rs", "-p", "no:cacheprovider", "--targets=triton", "-k", "triton"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *map(str, files), *options],
        cwd=ROOT,
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(r"\d+ passed", run.stdout), run.stdout
