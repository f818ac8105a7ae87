"""Times the GPU backends in bfloat16, and prints Markdown tables with each target met or missed.

Exits with status 1 if a contender raises or disagrees with the reference. A missed target is a
result, not a failure.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import hmlgsn_fast as hf

from .contest import Contest, disqualified, microseconds
from .layer import WORDS, layer_contest
from .network import gru_contest, step_contest

ROOFLINE_WANTED = 0.5


def contests(device: torch.device, backends: list[str]) -> Iterator[Callable[[], Contest]]:
    """Built one at a time, since the large ones hold gigabytes."""
    real = device.type == "cuda"
    few, many = (128, 2**20 // WORDS) if real else (4, 6)
    compiler = partial(torch.compile, dynamic=False, backend="inductor" if real else "aot_eager")
    for backward in (False, True):
        layer = partial(layer_contest, device=device, backends=backends, compiler=compiler)
        yield partial(layer, few, ragged=True, backward=backward)
        yield partial(layer, many, ragged=False, backward=backward)
    yield partial(step_contest, few, device, backends)
    for sentences in (2 * few, many // 4):
        for backward in (False, True):
            yield partial(gru_contest, sentences, device, backward=backward)


def copy_bandwidth(device: torch.device, rounds: int, seconds: float) -> float:
    """Bytes read and written a microsecond by a copy far larger than any cache."""
    source = torch.randn(2**28 if device.type == "cuda" else 2**16, device=device)
    target = torch.empty_like(source)
    times = microseconds({"copy": lambda: [target.copy_(source)]}, device, rounds, seconds)
    return 2 * source.nbytes / times["copy"]["median"]


def verdicts(contest: Contest, times: dict[str, float], bandwidth: float) -> dict[str, str]:
    """For each of ours. Speed-ups are judged only if every rival ran."""
    rivals = [times[name] for name in contest.rivals if name in times]
    notes = {}
    for name in contest.ours.keys() & times.keys():
        parts = []
        if rivals:
            speedup = min(rivals) / times[name]
            wanted = contest.speedup_wanted if len(rivals) == len(contest.rivals) else None
            parts.append(f"{speedup:.2f}x the best rival{_judged(speedup, wanted, '{:g}x')}")
        if contest.least_bytes:
            share = contest.least_bytes / bandwidth / times[name]
            parts.append(f"{share:.0%} of the roofline{_judged(share, ROOFLINE_WANTED, '{:.0%}')}")
        notes[name] = "; ".join(parts)
    return notes


def _judged(value: float, wanted: float | None, style: str) -> str:
    if wanted is None:
        return ""
    return f" (target {style.format(wanted)}: {'met' if value >= wanted else 'MISSED'})"


def print_table(name: str, times: dict[str, dict[str, float]], notes: dict[str, str]) -> None:
    print(f"\n### {name}\n\n| contender | median, µs | quartiles | |\n|---|--:|--:|---|")
    for contender, time in times.items():
        spread = f"{time['q1']:.1f} to {time['q3']:.1f}"
        print(f"| {contender} | {time['median']:.1f} | {spread} | {notes.get(contender, '')} |")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write the figures as well")
    parser.add_argument(
        "--check-only", action="store_true", help="compile and compare; time nothing"
    )
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, on the CPU")
    args = parser.parse_args()

    device = torch.device("cpu" if args.rehearse else "cuda")
    missing = hf.available_backends()
    names = ("cpu",) if args.rehearse else ("cuda", "triton")
    backends = [name for name in names if missing[name] is None]
    if not backends:
        parser.error("; ".join(f"{name}: {missing[name]}" for name in names))
    torch.backends.cudnn.benchmark = True
    timing = (3, 0.0) if args.rehearse else (9, 0.03)
    bandwidth = copy_bandwidth(device, *timing)
    hardware = "a CPU, in rehearsal" if args.rehearse else torch.cuda.get_device_name()
    print(
        f"On {hardware}, with torch {torch.__version__}. A copy moves {bandwidth / 1e6:.2f} TB/s."
    )
    record: dict[str, Any] = {"hardware": hardware, "torch": torch.__version__, "contests": {}}
    record |= {"cudnn": torch.backends.cudnn.version(), "copy_bytes_per_microsecond": bandwidth}

    failed = False
    for build in contests(device, backends):
        torch.compiler.reset()  # Or the later sizes would pass the limit on recompilations.
        contest = build()
        reasons = disqualified(contest)
        failed |= bool(reasons)
        if not args.check_only:
            agreed = {n: w for n, w in (contest.ours | contest.rivals).items() if n not in reasons}
            times = microseconds(agreed, device, *timing)
            medians = {name: time["median"] for name, time in times.items()}
            print_table(contest.name, times, verdicts(contest, medians, bandwidth))
            record["contests"][contest.name] = {"microseconds": times, "disqualified": reasons}
        for name, reason in reasons.items():
            print(f"\nDISQUALIFIED from {contest.name}: {name}. {reason}")
        sys.stdout.flush()
        if args.json:  # After each contest, in case the time runs out.
            args.json.write_text(json.dumps(record, indent=1))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
