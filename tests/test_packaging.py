"""A wheel built from the sdist works outside the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]
LICENCES = ["LICENSE", "NOTICE", "docs/model-card.md"]
LICENCES += [f"LICENSES/{path.name}" for path in (ROOT / "LICENSES").iterdir()]
USE = """
import hmlgsn_fast as hf, hmlgsn_fast.ops.backends.cpu, hmlgsn_fast.training.recipe as recipe
assert "unpacked" in hmlgsn_fast.ops.backends.cpu._cpu.__file__
for name in ("en-small", "en-first"):
    assert hf.SentenceSimilarity.load(name).score("A dog runs.", "A dog runs.")[0] > 0.9
recipe.load_recipe("tuned")
"""


def generated(folder, names):
    at_root = [".*", "build", "data", "dist", "results", "wheelhouse", "*.egg-info"]
    return shutil.ignore_patterns("*.so", *at_root if Path(folder) == ROOT else ())(folder, names)


def test_a_wheel_from_the_sdist(tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=generated)
    # Unoptimised and without CUDA: this is about which files travel.
    environment = {**os.environ, "HMLGSN_CUDA": "0", "CXXFLAGS": "-O0"}
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    done = subprocess.run(build, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]

    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        shipped = {name.partition("/")[2] for name in sdist.getnames()}
    native = {str(path.relative_to(ROOT)) for path in (ROOT / "csrc").rglob("*")}
    assert {*native, *LICENCES, "CITATION.cff"} <= shipped
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "unpacked")
        names = wheel.namelist()
    assert all(name.startswith("hmlgsn_fast") for name in names)
    assert {"hmlgsn_fast/py.typed", "hmlgsn_fast/triton_kernels/__init__.py"} <= set(names)
    (licences,) = tmp_path.glob("unpacked/*.dist-info/licenses")
    for name in LICENCES:
        assert (licences / name).read_bytes() == (ROOT / name).read_bytes()
    environment["PYTHONPATH"] = str(tmp_path / "unpacked")
    subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, env=environment, check=True)
