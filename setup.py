"""Builds the native modules. They do not link torch, so one binary serves every release of it."""

import os
import sys
from pathlib import Path
from subprocess import CalledProcessError

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).parent))

from build_tools import cpu, cuda, ninja

CPU, TEXT, CUDA = "hmlgsn_fast._cpu", "hmlgsn_fast._text", "hmlgsn_fast._cuda"
STEPS = {CPU: cpu.steps, TEXT: cpu.text_steps, CUDA: cuda.steps}


class BuildWithNinja(build_ext):
    def build_extension(self, ext: Extension) -> None:
        # pip's own folder is new each time, which would make every editable install a full build.
        root = Path("build/native" if self.editable_mode else self.build_temp)
        folder, target = (
            (root / ext.name).resolve(),
            Path(self.get_ext_fullpath(ext.name)).resolve(),
        )
        try:
            ninja.run(STEPS[ext.name](folder, target), folder)
        except CalledProcessError as error:
            raise CompileError(f"the compiler's messages are above ({error})") from error


extensions = [Extension(CPU, sources=[]), Extension(TEXT, sources=[])]
if cuda.wanted():
    # An nvcc that is too old for us or for the host's compiler must not cost the CPU kernels too.
    extensions.append(Extension(CUDA, sources=[], optional=os.environ.get("HMLGSN_CUDA") != "1"))

setup(
    packages=[*find_packages(include=["hmlgsn_fast*"]), "hmlgsn_fast.triton_kernels"],
    # Triton's own tools own the top-level name.
    package_dir={"hmlgsn_fast.triton_kernels": "triton_kernels"},
    ext_modules=extensions,
    cmdclass={"build_ext": BuildWithNinja},
)
