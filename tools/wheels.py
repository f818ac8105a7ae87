"""Downloads the packages that the GPU check needs beside torch, for a machine with no network.

That machine must have torch, Triton and NumPy, which are too large to carry.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PIP_INSTALL = ("-m", "pip", "install", "--no-index", "--no-deps", "--disable-pip-version-check")

_WITH_DEPENDENCIES = (
    "setuptools", "pybind11", "ninja", "pytest", "pytest-xdist", "hypothesis",
    "chardet", "clevercsv", "nltk", "platformdirs", "psutil", "tqdm",
)  # fmt: skip
# These would bring NumPy and the Hub's client, which the check does not import through them.
_ALONE = ("safetensors", "tokenizers", "wordllama")
# pip matches each tag exactly.
_PLATFORMS = [f"manylinux{tag}_x86_64" for tag in ("2014", *(f"_2_{n}" for n in range(17, 29)))]


def requirements() -> dict[str, str]:
    """Each package's versions in pyproject.toml, such as ">=7.8"."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    lines = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    return dict(re.findall(r"(?m)^([\w-]+)([^;\n]*)", "\n".join(lines)))


def download(folder: Path, python_version: str) -> int:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    pip += ["--dest", str(folder), "--only-binary", ":all:", "--python-version", python_version]
    pip += [f"--platform={platform}" for platform in _PLATFORMS]
    versions = requirements()
    for names, options in ((_WITH_DEPENDENCIES, []), (_ALONE, ["--no-deps"])):
        wanted = [name + versions.get(name, "") for name in names]
        if status := subprocess.run([*pip, *options, *wanted]).returncode:
            return status
    size = sum(wheel.stat().st_size for wheel in folder.glob("*.whl"))
    print(f"{folder} holds {size / 2**20:.0f} MiB of wheels for Python {python_version}")
    return 0


def install_missing(wheels: Path, folder: Path) -> None:
    """Install what this Python lacks, or has too old, into `folder`, and put that on the path.

    Nothing else is installed, since another NumPy may not be the one that torch was built for.
    """
    versions = requirements()
    names = {
        wheel.name.partition("-")[0].lower().replace("_", "-") for wheel in wheels.glob("*.whl")
    }
    if lacking := sorted(name for name in names if not _is_installed(name, versions.get(name, ""))):
        options = ["--quiet", "--find-links", str(wheels), "--target", str(folder)]
        subprocess.run([sys.executable, *PIP_INSTALL, *options, *lacking])  # what fails is missing
    sys.path.insert(0, str(folder))


def _is_installed(name: str, versions: str) -> bool:
    def numbers(version: str) -> list[int]:
        return list(map(int, re.findall(r"\d+", version.partition(",")[0])))

    try:
        return numbers(metadata.version(name)) >= numbers(versions)
    except metadata.PackageNotFoundError:
        return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python_version", help="that of the machine with the GPU, such as 3.12")
    parser.add_argument("folder", type=Path, help="where the wheels go")
    args = parser.parse_args()
    return download(args.folder, args.python_version)


if __name__ == "__main__":
    sys.exit(main())
