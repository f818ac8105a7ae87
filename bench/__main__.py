"""Times the CPU kernels against their peers, and writes the figures to results/."""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from threadpoolctl import threadpool_limits

from hmlgsn_fast.diagnostics.benchmark import failure_of

from . import (
    autocast,
    jobs,
    layers,
    limits,
    models,
    processes,
    report,
    results,
    serving,
    sweep,
    sweep_conv1d,
    text,
    threads,
)
from .case import Case, Reading, Row, Unavailable

SECTIONS: dict[str, Sequence[Case | Reading]] = {
    "layer": layers.LAYER_CASES,
    "encoder": layers.ENCODER_CASES,
    "drop-in": layers.DROP_IN_CASES,
    "frozen": layers.FROZEN_CASES,  # rows of the three before it
    "autocast": autocast.CASES,
    "models": models.CASES,
    "serving": [*serving.CASES, *processes.FROZEN_SIZES],
    "threads": threads.CASES,
    "sweep": [*sweep.CASES, *sweep_conv1d.CASES],
    "text": [*text.CASES, *processes.SCORING],
    "limits": limits.CASES,
    "footprint": processes.FOOTPRINT,
    "jobs": jobs.CASES,
    "streaming": processes.STREAMING,
}
USUAL = [name for name in SECTIONS if name != "streaming"]  # which takes minutes, and a gigabyte
ALL = list(dict.fromkeys(case for cases in SECTIONS.values() for case in cases))
ORDER = [(case.table, case.row) for case in ALL]


def label(case: Case | Reading) -> str:
    return f"{case.table}: {case.row}"


@contextmanager
def one_thread() -> Iterator[None]:
    torch.set_num_threads(1)
    tokenisers = mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false", RAYON_NUM_THREADS="1")
    with tokenisers, threadpool_limits(1, "blas"):
        yield


def parse(argv: Sequence[str] | None) -> tuple[argparse.Namespace, list[Case | Reading]]:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        metavar="SECTION",
        help=f"any of {', '.join(SECTIONS)} (default: all but streaming)",
    )
    parser.add_argument("-k", default="", metavar="REGEX", help="only the rows that match")
    parser.add_argument("--list", action="store_true", help="print the rows' names, and stop")
    parser.add_argument("--quick", action="store_true", help="one call each, to see that all runs")
    parser.add_argument(
        "--publish", action="store_true", help="merge the rows into the figures of the docs"
    )
    args = parser.parse_intermixed_args(argv)
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    try:
        pattern = re.compile(args.k, re.IGNORECASE)
    except re.error as error:
        parser.error(f"-k is not a regular expression: {error}")
    chosen = {case for name in args.sections or USUAL for case in SECTIONS[name]}
    if not (cases := [case for case in ALL if case in chosen and pattern.search(label(case))]):
        parser.error("no row matches; --list shows their names")
    return args, cases


def main(argv: Sequence[str] | None = None) -> int:
    args, cases = parse(argv)
    if args.list:
        print(*map(label, cases), sep="\n")
        return 0
    machine = results.machine(args.quick)
    published = results.load(results.ROOT) if args.publish else None
    if published and published["machine"] != machine and (args.sections or args.k):
        sys.exit(
            f"the published figures are from {published['machine']}, but this is {machine}; "
            f"publish a whole run, or delete {results.PUBLISHED} first"
        )

    rows: list[Row] = []
    failures, start = [], time.monotonic()
    for case in cases:
        try:
            with one_thread():
                rows.append({"table": case.table, "row": case.row, **case.measure(args.quick)})
            outcome = report.summary(rows[-1])
        except Unavailable as reason:
            outcome = f"left out; {reason}"
        except Exception as error:  # One row should not cost the others their run.
            outcome = f"FAILED; {failure_of(error)}"
            failures.append(f"{label(case)}: {outcome}")
        print(f"[{time.monotonic() - start:3.0f} s] {label(case)}: {outcome}", file=sys.stderr)

    run = {"machine": machine, "rows": rows}
    print(report.tables(run), *failures, sep="\n")
    results.save(run, Path("results"))
    if args.publish:
        results.publish(results.merged(published, run, ORDER), results.ROOT)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
