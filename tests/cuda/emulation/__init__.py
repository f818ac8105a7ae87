"""Builds csrc/cuda for the host, against the emulated GPU in this folder, and swaps it in."""

import ctypes
import fcntl
import importlib.util
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

from build_tools import ninja
from build_tools.ninja import Step

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
KERNELS = ninja.SOURCES / "cuda"
BUILD = ROOT / "build" / "cuda-emulation"
MODULE = BUILD / "_cuda.so"

# Bytes of shared memory that a block may have.
SM_89, SM_80, SM_90 = 99 * 1024, 163 * 1024, 227 * 1024
STREAM = 0x5712EA0

_COMPILER = [*ninja.compiler(), "-std=c++17", "-fPIC", "-fno-strict-aliasing"]
_SANITIZERS = ["-fsanitize=address,alignment,signed-integer-overflow", "-fno-sanitize-recover=all"]


def kernel_step(source, folder):
    headers = sorted([*source.parent.glob("*h"), *HERE.glob("*h")])
    output = folder / f"{source.stem}.o"
    flags = ["-O1", "-g1", *_SANITIZERS, "-Wall", "-Wno-unknown-pragmas", f"-I{HERE}", "-xc++"]
    return Step(output, [source, *headers], [*_COMPILER, *flags, "-c", source, "-o", output])


def link_step(objects, target):
    return Step(target, objects, [*_COMPILER, *_SANITIZERS, "-shared", *objects, "-o", target])


def build():
    """Brings MODULE up to date, and returns its object files."""

    def plain(source, *flags):
        output = BUILD / f"{source.stem}.o"
        inputs = [source, *sorted(KERNELS.glob("*.h")), *sorted(HERE.glob("*.h"))]
        return Step(output, inputs, [*_COMPILER, *flags, "-c", source, "-o", output])

    steps = [kernel_step(source, BUILD) for source in sorted(KERNELS.glob("*.cu"))]
    steps += [
        plain(KERNELS / "bindings.cpp", "-fvisibility=hidden", *ninja.binding_flags()),
        # A shadow stack would refuse the jumps between fibers.
        plain(HERE / "device.cpp", "-O2", "-fcf-protection=none", "-fno-semantic-interposition"),
        plain(HERE / "instructions.cpp", "-O3"),
    ]
    objects = [step.output for step in steps]
    BUILD.mkdir(parents=True, exist_ok=True)
    with open(BUILD / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ninja.run([*steps, link_step(objects, MODULE)], BUILD)
    return objects


def _library(name):
    command = [*ninja.compiler(), f"-print-file-name={name}"]
    return subprocess.check_output(command, text=True).strip()


def is_possible():
    """GCC has had _Float16 on x86 since version 12."""
    version = subprocess.check_output([*ninja.compiler(), "-dumpversion"], text=True)
    modern = int(version.split(".")[0]) >= 12
    return sys.platform == "linux" and modern and os.path.isabs(_library("libasan.so"))


def run_python(*arguments):
    """Runs Python under AddressSanitizer, which also fills every fresh buffer with NaN."""
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
        "LD_PRELOAD": f"{_library('libasan.so')} {_library('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0:"
        "malloc_fill_byte=255:max_malloc_fill_size=16777216:quarantine_size_mb=16",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def is_sanitized():
    return hasattr(ctypes.CDLL(None), "__asan_init")


def _fields(*names):
    return [(name, ctypes.c_int64) for name in names]


class Settings(ctypes.Structure):
    _fields_ = _fields("processors", "shared_bytes", "stream", "failing_launch")


class Counters(ctypes.Structure):
    _fields_ = _fields("launches", "products", "bank_conflicts", "copied_bytes")


@cache
def _load(path):
    spec = importlib.util.spec_from_file_location("_cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module, ctypes.CDLL(str(path))


@contextmanager
def emulated_gpu(*, processors=3, shared_bytes=SM_89, failing_launch=None, module=MODULE):
    """Makes backend="cuda" take CPU tensors, and yields the emulated GPU's counters.

    Few processors and little shared memory make small inputs take the paths of large ones.
    """
    from hmlgsn_fast.ops.backends import cuda

    extension, library = _load(module)
    counters = Counters.in_dll(library, "emulation_counters")
    counters.products = counters.bank_conflicts = counters.copied_bytes = 0
    settings = Settings.in_dll(library, "emulation_settings")
    settings.processors, settings.shared_bytes, settings.stream = processors, shared_bytes, STREAM
    settings.failing_launch = -1 if failing_launch is None else counters.launches + failing_launch
    with mock.patch.multiple(
        cuda,
        _cuda=extension,
        unavailable=lambda device: None,
        _current_stream=lambda index: STREAM,
    ):
        yield counters
