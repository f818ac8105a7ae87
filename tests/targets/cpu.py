"""The C++ kernels, once for each instruction set that this machine runs.

HMLGSN_TEST_CPU_MODULE names another build of them to test, such as a sanitised one.
"""

import importlib.util
import os
from functools import cache, partial
from unittest import mock

from hmlgsn_fast import _cpu
from hmlgsn_fast.ops.backends import cpu

from . import Target


@cache
def native_module():
    if not (path := os.environ.get("HMLGSN_TEST_CPU_MODULE")):
        return _cpu
    spec = importlib.util.spec_from_file_location("variant._cpu", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def target_for(kernels):
    names = {"_chosen": kernels, "_cpu": native_module()}
    return Target(kernels.name, "cpu", activate=partial(mock.patch.multiple, cpu, **names))


def targets():
    native_module().use_threads(*cpu.torch_threads())
    return [target_for(kernels) for kernels in native_module().instruction_sets()]
