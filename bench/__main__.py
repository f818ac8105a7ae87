"""Times the CPU kernels against their peers, and writes the figures to results/."""

import argparse
import platform
import re
import sys
from pathlib import Path
from typing import Any

import torch

from hmlgsn_fast.diagnostics.benchmark import OURS

from . import encoder, footprint, layer, limits, report, text
from .case import Case, Unavailable

CASES = [*layer.CASES, *encoder.CASES, *text.CASES, *limits.CASES]


def measure(case: Case) -> dict[str, Any]:
    timings = case.build().run(case.rounds)
    if timings.failures or timings.best_peer is None:
        sys.exit(f"{case.table}, {case.row}: {timings.failures}")
    peer, ours = timings.median(timings.best_peer), timings.median(OURS)
    print(f"{case.table}, {case.row}: {peer / ours:.3g}", file=sys.stderr)
    rounded = {name: [float(f"{t:.4g}") for t in times] for name, times in timings.seconds.items()}
    columns = {name: cell(peer, ours) for name, cell in case.columns.items()}
    return {"table": case.table, "row": case.row, "seconds": rounded, "columns": columns}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the rows that match")
    parser.add_argument("--publish", action="store_true", help="replace the figures of the docs")
    args = parser.parse_args()
    if args.k and args.publish:
        parser.error("published figures come from one whole run, so leave out -k")

    torch.set_num_threads(1)
    results = report.Results(report.describe_machine())
    for case in CASES:
        if re.search(args.k, f"{case.table}, {case.row}", re.IGNORECASE):
            try:
                results.timed.append(measure(case))
            except Unavailable as reason:
                print(f"{case.table}, {case.row}: left out; {reason}", file=sys.stderr)
    if not args.k:
        results.other["Start-up"] = footprint.start_up()
        if platform.libc_ver()[0] == "glibc":
            results.other["Peak memory above the inputs"] = footprint.memory()

    print(report.tables(results))
    report.save(results, Path("results"))
    if args.publish:
        report.publish(results)


if __name__ == "__main__":
    main()
