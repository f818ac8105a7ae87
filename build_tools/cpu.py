"""The CPU modules, of the layers and of text.

Every kernel is compiled once per instruction set, and chosen at run time.
"""

import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from .ninja import FOR_WINDOWS, SOURCES, Step, binding_flags, compiler, module_flags, words_of

# No -march=native and no -ffast-math: the binary must run anywhere, and keep NaN.
COMMON_FLAGS = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-ffp-contract=fast", "-Wall"]
X86_SETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma"],
}
if FOR_WINDOWS:  # Zig, unlike Clang alone, does not take the vectors' width for granted.
    X86_SETS["avx512"].append("-mevex512")
# For the Python that is built for, whose processor need not be this machine's.
SETS = X86_SETS if sysconfig.get_platform().endswith(("x86_64", "amd64")) else {"baseline": []}

Sets = Mapping[str, Sequence[str]]  # the flags of each


def steps(
    folder: Path,
    target: Path,
    *,
    sources: Path = SOURCES / "cpu",
    sets: Sets = SETS,
    flags: Sequence[str] = ("-O2",),
) -> list[Step]:
    """The commands that build `target`. Tests vary the keywords to build checked variants."""
    shared = [*compiler(), *COMMON_FLAGS, *flags, *words_of("CXXFLAGS"), f"-I{sources.parent}"]
    headers = sorted([*sources.rglob("*.h"), *sources.parent.glob("common/*.h")])

    def compiled(name: str, source: Path, *extra: str) -> Step:
        output = folder / f"{name}.o"
        return Step(output, [source, *headers], [*shared, *extra, "-c", source, "-o", output])

    built = [f"-DHMLGSN_HAS_{name.upper()}" for name in sets]
    objects = [compiled("bindings", sources / "bindings.cpp", "-DNDEBUG", *built, *binding_flags())]
    # Baseline links first, so that it supplies the library code that all sets share.
    objects += [
        compiled(name, sources / "kernels.cpp", f"-DHMLGSN_ISA={name}", *set_flags)
        for name, set_flags in sets.items()
    ]
    files = [step.output for step in objects]
    libraries = [*module_flags(folder), *words_of("LDFLAGS")]
    return [*objects, Step(target, files, [*shared, *files, *libraries, "-o", target])]


def text_steps(
    folder: Path, target: Path, *, sets: Sets = SETS, flags: Sequence[str] = ("-O3",)
) -> list[Step]:
    """The same for the text engine, whose int16 products gain from VNNI."""
    if "avx512" in sets:
        sets = {**sets, "avx512vnni": [*sets["avx512"], "-mavx512vnni"]}
    return steps(folder, target, sources=SOURCES / "text", sets=sets, flags=["-pthread", *flags])
