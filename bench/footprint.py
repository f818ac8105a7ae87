"""Peak memory and start-up time, each in a fresh process."""

import ctypes
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

FIRST_CALL = """
import time, torch
x = torch.ones(1, 10, 300)
start = time.perf_counter()
import hmlgsn_fast as hf
hf.GroupCNN(300)(x)
print(time.perf_counter() - start)
"""


def python(*arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def start_up() -> list[dict[str, str]]:
    timings = {
        "`hmlgsn --help`": lambda: python("-m", "hmlgsn_fast", "--help")[0],
        "`import torch` alone": lambda: python("-c", "import torch")[0],
        "then `import hmlgsn_fast` and a first layer call": lambda: float(
            python("-c", FIRST_CALL)[1]
        ),
        "`hmlgsn score` on one pair": lambda: python(
            "-m", "hmlgsn_fast", "score", "A dog.", "A cat."
        )[0],
    }
    return [
        {
            "from a fresh process": name,
            "seconds": f"{statistics.median(timing() for _ in range(3)):.2f}",
        }
        for name, timing in timings.items()
    ]


def memory() -> list[dict[str, str]]:
    from .layer import EAGER, OURS

    rows = []
    for name in (OURS, *EAGER):
        forward, both = python("-m", "bench.footprint", name)[1].split()
        rows.append(
            {"layer, 1,024 sentences": name, "forward, MB": forward, "with backward, MB": both}
        )
    return rows


def _kilobytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _print_peaks(name: str) -> None:
    """How far resident memory rises above the inputs, with freed blocks returned at once."""
    libc, mmap_threshold = ctypes.CDLL(None), -3
    libc.mallopt(mmap_threshold, 1 << 16)
    import torch

    from . import layer

    torch.set_num_threads(1)
    ours, x = layer.make_layer(), layer.LARGE.x.requires_grad_()
    module = ours if name == layer.OURS else layer.EAGER[name](ours.to_convs())
    inputs = (x, layer.LARGE.lengths) if module is ours else (x,)

    def both() -> None:
        torch.autograd.grad(module(*inputs).sum(), [x, *module.parameters()])

    @torch.inference_mode()
    def forward() -> None:
        module(*inputs)

    for run in (forward, both):
        run()
        libc.malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _kilobytes("VmRSS")
        run()
        print(f"{(_kilobytes('VmHWM') - before) * 1024 / 1e6:.1f}")


if __name__ == "__main__":
    _print_peaks(sys.argv[1])
