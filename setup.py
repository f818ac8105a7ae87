"""Builds the native modules. They do not link torch, so one binary serves every release of it."""

import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))

from build_tools import cpu, cuda, ninja

MODULES = {"hmlgsn_fast._cpu": cpu.steps}
if cuda.wanted():
    MODULES["hmlgsn_fast._cuda"] = cuda.steps


class BuildWithNinja(build_ext):
    def build_extensions(self) -> None:
        # pip's own folder is new each time, which would make every editable install a full build.
        folder = Path("build/native" if self.editable_mode else self.build_temp).resolve()
        steps = []
        for extension in self.extensions:
            target = Path(self.get_ext_fullpath(extension.name)).resolve()
            steps += MODULES[extension.name](folder / extension.name, target)
        ninja.run(steps, folder)


setup(
    packages=[*find_packages(include=["hmlgsn_fast*"]), "hmlgsn_fast.triton_kernels"],
    # Triton's own tools own the top-level name.
    package_dir={"hmlgsn_fast.triton_kernels": "triton_kernels"},
    ext_modules=[Extension(name, sources=[]) for name in MODULES],
    cmdclass={"build_ext": BuildWithNinja},
)
