"""The hardware and versions that a figure belongs to."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import torch

from hmlgsn_fast.ops.backends.cpu import instruction_set


def describe_machine(device: torch.device | None = None) -> str:
    """Hardware, a semicolon, then versions. A GPU is named if `device` is one."""
    processor = platform.processor() or platform.machine()
    with suppress(OSError, KeyError):
        fields = dict(re.findall(r"(?m)^(.+?)\t*: (.*)$", Path("/proc/cpuinfo").read_text()))
        # A virtual machine's name for its processor may not tell the generation.
        processor = "{model name} (family {cpu family}, model {model})".format_map(fields)
    hardware = f"{processor}, {os.cpu_count()} cores, {instruction_set()}"
    if device is not None and device.type == "cuda":
        hardware += f", {torch.cuda.get_device_name(device)}"
    return f"{hardware}; Python {platform.python_version()}, torch {torch.__version__}"
