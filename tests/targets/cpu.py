"""The C++ kernels, once for each instruction set that this machine runs.

HMLGSN_TEST_CPU_MODULE names another build of them to test, such as a sanitised one.
"""

import importlib.util
import os
from functools import partial
from unittest import mock

from hmlgsn_fast import _cpu
from hmlgsn_fast.ops.backends import cpu

from . import Target


def load_module(path):
    spec = importlib.util.spec_from_file_location("variant._cpu", path)
    return importlib.util.module_from_spec(spec)


def target_for(kernels):
    return Target(kernels.name, "cpu", activate=partial(mock.patch.object, cpu, "_chosen", kernels))


def targets():
    path = os.environ.get("HMLGSN_TEST_CPU_MODULE")
    module = _cpu
    if path:
        module = load_module(path)
        module.__spec__.loader.exec_module(module)
    return [target_for(kernels) for kernels in module.instruction_sets()]
