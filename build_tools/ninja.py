"""Runs compiler commands through ninja: in parallel, and only where an input has changed."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "csrc"
ON_WINDOWS = os.name == "nt"
FOR_WINDOWS = sysconfig.get_platform() == "win-amd64"  # _PYTHON_HOST_PLATFORM sets it


@dataclass(frozen=True)
class Step:
    """One command. It runs again when it, or any of `inputs` (headers too), has changed."""

    output: Path
    inputs: Sequence[Path]
    command: Sequence[str | Path]


def words_of(variable: str) -> list[str]:
    value = os.environ.get(variable, "")
    return shlex.split(value.replace("\\", "/") if ON_WINDOWS else value)


def compiler() -> list[str]:
    """MSVC has no vector types, so Windows takes the Clang in Zig, which pip can install."""
    # Without a target, Zig compiles for the very processor that it runs on.
    zig = [sys.executable, "-m", "ziglang", "c++", "-target", "x86_64-windows-gnu", "-DMS_WIN64"]
    return words_of("CXX") or (zig if FOR_WINDOWS else ["c++"])


def binding_flags() -> list[str]:
    """What a file that includes pybind11 needs."""
    import pybind11  # The GPU check imports this module before it has installed anything.

    return ["-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")]


def module_flags(folder: Path) -> list[str]:
    """What links objects into a Python extension module. By-products go to `folder`."""
    if FOR_WINDOWS:
        python = [f"-L{sys.base_prefix}/libs", f"-lpython3{sys.version_info.minor}"]
        return ["-shared", "-s", *python, f"-Wl,--out-implib={folder / 'unused.lib'}"]
    return ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]


def run(steps: Sequence[Step], folder: Path) -> None:
    lines = ["rule run", "  command = $line", "  description = $out"]
    join = subprocess.list2cmdline if ON_WINDOWS else shlex.join
    for step in steps:
        inputs = " ".join(map(_escape, step.inputs))
        line = join(map(str, step.command)).replace("$", "$$")
        lines += [f"build {_escape(step.output)}: run {inputs}", f"  line = {line}"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.ninja").write_text("\n".join(lines) + "\n", encoding="utf-8")
    program = shutil.which("ninja")
    command = [program] if program else [sys.executable, "-m", "ninja"]
    jobs = os.environ.get("MAX_JOBS") or str(os.cpu_count() or 1)
    subprocess.run([*command, "-C", str(folder), "-j", jobs], check=True)


def _escape(path: Path) -> str:
    return str(path).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")
