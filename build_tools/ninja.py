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

import pybind11

SOURCES = Path(__file__).resolve().parent.parent / "csrc"


@dataclass(frozen=True)
class Step:
    """One command. It runs again when it, or any of `inputs` (headers too), has changed."""

    output: Path
    inputs: Sequence[Path]
    command: Sequence[str | Path]


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "c++"))


def binding_flags() -> list[str]:
    """What a file that includes pybind11 needs."""
    return ["-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")]


def module_flags() -> list[str]:
    """What links objects into a Python extension module."""
    return ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]


def run(steps: Sequence[Step], folder: Path) -> None:
    lines = ["rule run", "  command = $line", "  description = $out"]
    for step in steps:
        inputs = " ".join(map(_escape, step.inputs))
        line = shlex.join(map(str, step.command)).replace("$", "$$")
        lines += [f"build {_escape(step.output)}: run {inputs}", f"  line = {line}"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.ninja").write_text("\n".join(lines) + "\n", encoding="utf-8")
    program = shutil.which("ninja")
    command = [program] if program else [sys.executable, "-m", "ninja"]
    jobs = os.environ.get("MAX_JOBS") or str(os.cpu_count() or 1)
    subprocess.run([*command, "-C", str(folder), "-j", jobs], check=True)


def _escape(path: Path) -> str:
    return str(path).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")
