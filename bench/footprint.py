"""Peak memory and start-up time, each in a fresh process."""

import ctypes
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor, nn

from hmlgsn_fast.diagnostics.benchmark import OURS
from hmlgsn_fast.diagnostics.tasks import TORCH, Trial

from . import drop_in, layer, streaming
from .case import Failed, Reading, Unavailable, compiled
from .workloads import LARGE

FIRST_CALL = """
import time, torch
x = torch.ones(1, 10, 300)
start = time.perf_counter()
import hmlgsn_fast as hf
hf.GroupCNN(300)(x)
print(time.perf_counter() - start)
"""

Work = tuple[nn.Module, tuple[Tensor, ...]]  # a module and its inputs, the words first


def python(*arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise Failed(done.stderr[-200:])
    return time.perf_counter() - start, done.stdout


def _seconds(timing: Callable[[], float], quick: bool) -> dict[str, str]:
    return {"seconds": f"{statistics.median(timing() for _ in range(1 if quick else 3)):.2f}"}


def _layer(name: str, is_compiled: bool = False) -> Work:
    ours = layer.make_layer()
    if name == OURS:
        return ours, (LARGE.x, LARGE.lengths)
    peer = layer.EAGER[name](ours.to_convs())
    return compiled(peer)[0] if is_compiled else peer, (LARGE.x,)


def _text_cnn(name: str) -> Work:
    trial = Trial(drop_in.TEXT_CNN)
    return trial.layer if name == OURS else trial.twin, (trial.inputs[0],)


_WORKS: dict[str, Callable[[], Work]] = {
    **{f"layer, {LARGE.name}: {name}": partial(_layer, name) for name in (OURS, *layer.EAGER)},
    **{
        f"layer, {LARGE.name}: torch.compile, {name}": partial(_layer, name, is_compiled=True)
        for name in layer.EAGER
    },
    **{f"text CNN, 64 x 32 words: {name}": partial(_text_cnn, name) for name in (OURS, TORCH)},
}


def _peaks(name: str, _quick: bool) -> dict[str, str]:
    if platform.libc_ver()[0] != "glibc":
        raise Unavailable("needs Linux and glibc")
    forward, both = python("-m", "bench.footprint", name)[1].split()
    return {"forward, MB": forward, "with backward, MB": both}


def _kilobytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _print_peaks(name: str) -> None:
    """How far resident memory rises above the inputs, with freed blocks returned at once."""
    libc, mmap_threshold = ctypes.CDLL(None), -3
    libc.mallopt(mmap_threshold, 1 << 16)
    torch.set_num_threads(1)
    module, (x, *lengths) = _WORKS[name]()
    x.requires_grad_()

    def both() -> None:
        torch.autograd.grad(module(x, *lengths).sum(), [x, *module.parameters()])

    @torch.inference_mode()
    def forward() -> None:
        module(x.detach(), *lengths)

    for run in (forward, both):
        run()
        libc.malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _kilobytes("VmRSS")
        run()
        print(f"{(_kilobytes('VmHWM') - before) * 1024 / 1e6:.1f}")


@cache
def _streaming(quick: bool) -> dict[str, dict[str, str]]:
    """From a small process, since a child's peak memory starts at its parent's."""
    command = [
        sys.executable,
        "-m",
        "bench.streaming",
        "--json",
        *["--rows", "100", "1000"] * quick,
    ]
    threads = {**os.environ, "OMP_NUM_THREADS": "2"}
    # Its status only judges the figures, which are published either way.
    done = subprocess.run(command, capture_output=True, text=True, env=threads)
    if not done.stdout:
        raise Failed(done.stderr[-200:])
    return json.loads(done.stdout)


def _growth(command: str, quick: bool) -> dict[str, str]:
    return _streaming(quick)[command]


_START_UPS = {
    "`hmlgsn --help`": lambda: python("-m", "hmlgsn_fast", "--help")[0],
    "`import torch` alone": lambda: python("-c", "import torch")[0],
    "then `import hmlgsn_fast` and a first layer call": lambda: float(python("-c", FIRST_CALL)[1]),
    "`hmlgsn score` on one pair": lambda: python("-m", "hmlgsn_fast", "score", "A dog.", "A cat.")[
        0
    ],
}
CASES = [
    *(Reading("Start-up", name, partial(_seconds, timing)) for name, timing in _START_UPS.items()),
    *(Reading("Peak memory above the inputs", name, partial(_peaks, name)) for name in _WORKS),
]
STREAMING = [
    Reading("Large files", f"`{name}`", partial(_growth, name))
    for name in streaming.commands(Path())
]

if __name__ == "__main__":
    _print_peaks(sys.argv[1])
