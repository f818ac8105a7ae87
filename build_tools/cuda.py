"""The CUDA module. It needs nvcc alone: no GPU, no driver, and no CUDA build of torch."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

from .ninja import SOURCES, Step, binding_flags, compiler, words_of

DEFAULT_ARCHITECTURES = "8.0 8.9 9.0+PTX"
# Added where nvcc has them, from 12.8 on. Without them the driver compiles the PTX at first use.
NEWER_ARCHITECTURES = {"sm_100": "10.0", "sm_120": "12.0"}
# The kernels use nothing newer than Ampere has, so one PTX serves every GPU and is compiled once.
OLDEST = 80
# The names that TORCH_CUDA_ARCH_LIST allows in place of numbers. Those left out are too old.
NAMED_ARCHITECTURES = {
    "Ampere+Tegra": "8.7",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell+Tegra": "11.0",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
}


def tool(name: str = "nvcc") -> str | None:
    """The program under CUDA_HOME or CUDA_PATH, else on the PATH, else in its usual place."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    places = [
        *(f"{home}/bin/{name}" for home in homes if home),
        name,
        f"/usr/local/cuda/bin/{name}",
    ]
    return next(filter(None, map(shutil.which, places)), None)


def wanted() -> bool:
    """Whether to build it. HMLGSN_CUDA=0 says never, and HMLGSN_CUDA=1 insists."""
    switch = os.environ.get("HMLGSN_CUDA", "")
    if switch not in ("", "0", "1"):
        raise ValueError(f"HMLGSN_CUDA is {switch!r}; set it to 0 or 1, or leave it unset")
    if switch == "0":
        return False
    possible = sys.platform == "linux" and tool() is not None and bool(architectures())
    if switch == "1" and not possible:
        raise OSError(
            "HMLGSN_CUDA=1 needs Linux, nvcc (on the PATH or under CUDA_HOME), and an architecture "
            "from 8.0 on in TORCH_CUDA_ARCH_LIST if that is set"
        )
    return possible


def architectures() -> list[str]:
    """What TORCH_CUDA_ARCH_LIST asks for, in nvcc's names, such as sm_90 and compute_80."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip() or _default_architectures()
    for name, numbers in NAMED_ARCHITECTURES.items():
        listed = listed.replace(name, numbers)
    codes = set()
    for entry in listed.replace(";", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)*", entry)
        if match is None or int(match[1] + match[2]) < OLDEST:
            warnings.warn(
                f"skipping {entry!r} in TORCH_CUDA_ARCH_LIST: the CUDA kernels take compute "
                "capabilities from 8.0 on, such as 8.6 or 9.0+PTX",
                stacklevel=2,
            )
            continue
        codes.add(f"sm_{match[1]}{match[2]}")
        if match[3]:
            codes.add(f"compute_{OLDEST}")
    return sorted(codes)


def steps(folder: Path, target: Path) -> list[Step]:
    """The commands that build `target`."""
    sources = SOURCES / "cuda"
    headers = sorted([*sources.glob("*.h"), *sources.glob("*.cuh"), *SOURCES.glob("common/*.h")])
    codes = f"-gencode=arch=compute_{OLDEST},code=[{','.join(architectures())}]"
    # No fast-math: tanh is accurate, and NaN is kept.
    kernel = [str(tool()), "-std=c++17", "-O3", codes, "-Xcompiler=-fPIC,-fvisibility=hidden"]
    kernel += [f"-I{sources}", *words_of("NVCCFLAGS")]
    binding = [*compiler(), "-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", *binding_flags()]
    binding += words_of("CXXFLAGS")

    def compiled(source: Path, command: list[str]) -> Step:
        output = folder / f"{source.stem}.o"
        return Step(output, [source, *headers], [*command, "-c", source, "-o", output])

    objects = [compiled(source, kernel) for source in sorted(sources.glob("*.cu"))]
    objects.append(compiled(sources / "bindings.cpp", binding))
    files = [step.output for step in objects]
    # The CUDA runtime is linked in and hidden, so it cannot clash with the one that torch loads.
    link = [str(tool()), "-shared", "-cudart=static", "-Xlinker=--exclude-libs=ALL", codes]
    return [*objects, Step(target, files, [*link, *files, "-o", target])]


def _default_architectures() -> str:
    try:
        known = subprocess.check_output([tool() or "nvcc", "--list-gpu-code"], text=True).split()
    except (OSError, subprocess.CalledProcessError):
        known = []  # The build itself reports an nvcc that does not work.
    newer = (number for code, number in NEWER_ARCHITECTURES.items() if code in known)
    return " ".join([DEFAULT_ARCHITECTURES, *newer])
