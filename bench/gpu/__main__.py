"""Times the GPU backends, and prints Markdown tables with each target met or missed.

Cases are in bfloat16 unless they say otherwise. Exits with status 1 if a candidate raises or
disagrees with the reference. A missed target is a result, not a failure.
"""

import argparse
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

import hmlgsn_fast as hf
from hmlgsn_fast._support.markdown import table
from hmlgsn_fast.diagnostics.benchmark import Benchmark, Candidate, Timings, duration

from .case import Case
from .layer import WORDS, layer_case
from .network import gru_case, step_case
from .text import text_case

ROOFLINE_WANTED = 0.5


def cases(device: torch.device, backends: list[str], text: bool) -> Iterator[Callable[[], Case]]:
    """Built one at a time, since the large ones hold gigabytes. Those with targets come first."""
    real = device.type == "cuda"
    few, many = (128, 2**20 // WORDS) if real else (4, 6)
    compiler = partial(torch.compile, dynamic=False, backend="inductor" if real else "aot_eager")
    layer = partial(layer_case, device=device, backends=backends, compiler=compiler)
    for backward in (False, True):
        yield partial(layer, few, ragged=True, backward=backward)
        yield partial(layer, many, ragged=False, backward=backward)
    yield partial(step_case, few, device, backends)
    for sentences in (2 * few, many // 4):
        for backward in (False, True):
            yield partial(gru_case, sentences, device, backward=backward)
    for backward in (False, True):
        yield partial(layer, many, ragged=False, backward=backward, tf32=True)
    if text:
        yield from (partial(text_case, count, device) for count in (1, 32 * few))
    # Last, since a capture that fails can leave the GPU unusable.
    yield lambda: layer(few, ragged=True, backward=False).replayed(real)
    yield lambda: layer(few, ragged=True, backward=True).replayed(real)
    yield lambda: step_case(few, device, backends, graphs=True).replayed(real)


def copy_bandwidth(device: torch.device, rounds: int, seconds: float) -> float:
    """Bytes read and written a second by a copy far larger than any cache."""
    source = torch.randn(2**28 if device.type == "cuda" else 2**16, device=device)
    target = torch.empty_like(source)
    copy = Candidate(partial(target.copy_, source), outputs=None)
    timings = Benchmark({"copy": copy}, on_gpu=source.is_cuda).run(rounds, seconds)
    return 2 * source.nbytes / timings.median("copy")


def verdict(case: Case, timings: Timings, name: str, bandwidth: float) -> str:
    """Speed-ups are judged only if every peer ran."""
    parts = []
    if timings.best_peer:
        speedup = timings.speedup(name)
        wanted = case.speedup_wanted if case.peers.keys() <= timings.seconds.keys() else None
        parts.append(f"{speedup:.2f}x the best peer{_judged(speedup, wanted, '{:g}x')}")
    if case.least_bytes:
        share = case.least_bytes / bandwidth / timings.median(name)
        wanted = ROOFLINE_WANTED if case.speedup_wanted else None
        parts.append(f"{share:.0%} of the roofline{_judged(share, wanted, '{:.0%}')}")
    return "; ".join(parts)


def _judged(value: float, wanted: float | None, style: str) -> str:
    if wanted is None:
        return ""
    return f" (target {style.format(wanted)}: {'met' if value >= wanted else 'MISSED'})"


def print_table(case: Case, timings: Timings, bandwidth: float) -> None:
    rows = (
        [
            name,
            duration(timings.median(name)),
            f"{duration(min(times))} to {duration(max(times))}",
            verdict(case, timings, name, bandwidth) if name in case.ours else "",
        ]
        for name, times in timings.seconds.items()
    )
    print(f"\n### {case.name}\n\n" + table(["candidate", "median", "range", ""], rows), end="")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write the figures as well")
    parser.add_argument(
        "--check-only",
        nargs="*",
        type=int,
        metavar="N",
        help="compile and compare, and time nothing; with I N, only every Nth case from the Ith",
    )
    parser.add_argument("--no-text", action="store_true", help="leave out the cases that read text")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, on the CPU")
    args = parser.parse_args()
    timed, share = args.check_only is None, args.check_only or (0, 1)
    if len(share) != 2 or not 0 <= share[0] < share[1]:
        parser.error("--check-only takes no numbers, or I and N with 0 <= I < N")

    device = torch.device("cpu" if args.rehearse else "cuda")
    missing = hf.available_backends()
    names = ("cpu",) if args.rehearse else ("cuda", "triton")
    backends = [name for name in names if missing[name] is None]
    if not backends:
        parser.error("; ".join(f"{name}: {missing[name]}" for name in names))
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True  # As convolutions are by default.
    timing = (3, 0.0) if args.rehearse else (9, 0.03)
    bandwidth = copy_bandwidth(device, *timing)
    hardware = "a CPU, in rehearsal" if args.rehearse else torch.cuda.get_device_name()
    print(
        f"On {hardware}, with torch {torch.__version__}. A copy moves {bandwidth / 1e12:.2f} TB/s."
    )
    record: dict[str, Any] = {"hardware": hardware, "torch": torch.__version__, "cases": {}}
    record |= {"cudnn": torch.backends.cudnn.version(), "copy_bytes_per_second": bandwidth}

    failed = False
    for build in list(cases(device, backends, not args.no_text))[share[0] :: share[1]]:
        torch.compiler.reset()  # Or the later sizes would pass the limit on recompilations.
        try:
            case = build()
            benchmark = case.benchmark(on_gpu=not args.rehearse)
            timings = benchmark.run(*timing) if timed else benchmark.run(0)
        except Exception:  # One case should not cost the others their turn.
            print(f"\nFAILED:\n\n```text\n{traceback.format_exc()}```")
            failed = True
            continue
        failed |= bool(timings.failures)
        if timed:
            print_table(case, timings, bandwidth)
            record["cases"][case.name] = asdict(timings)
        for name, reason in timings.failures.items():
            print(f"\nFAILED in {case.name}: {name}. {reason}")
        sys.stdout.flush()
        if args.json:  # After each case, in case the time runs out.
            args.json.write_text(json.dumps(record, indent=1))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
