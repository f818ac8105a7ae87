"""`hmlgsn check`"""

from __future__ import annotations

import argparse
import json
import logging

MISMATCH = 1


def add_precision(parser: argparse.ArgumentParser, verb: str) -> None:
    text = f"{verb} in inference on a CPU, frozen to this precision"
    parser.add_argument("--precision", choices=("float32", "int16", "int8"), help=text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        choices=("cpu", "cuda", "triton"),
        help="check only this one (default: all that can run here)",
    )
    add_precision(parser, "check the layers")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast._support.devices import resolve_device
    from hmlgsn_fast.diagnostics.check import fault_in, tests
    from hmlgsn_fast.diagnostics.machine import describe_machine
    from hmlgsn_fast.ops import available_backends

    logging.getLogger("hmlgsn_fast").setLevel(logging.WARNING)  # or `enable` notes each operator
    backends = available_backends()
    if args.precision and args.backend not in (None, "cpu"):
        raise ValueError(f"frozen layers run on a CPU; leave out --backend {args.backend}")
    only = "cpu" if args.precision else args.backend
    names = [only] if only else [name for name in backends if name != "reference"]
    skipped = {name: reason for name in names if (reason := backends[name])}
    if len(skipped) == len(names):
        causes = "; ".join(f"{name}: {reason}" for name, reason in skipped.items())
        raise ValueError(f"there is no backend to check ({causes})")
    devices = {
        name: resolve_device("cpu" if name == "cpu" else "auto")
        for name in names
        if name not in skipped
    }
    machine = describe_machine(list(devices.values())[-1])

    def show(line: str) -> None:
        if not args.json:
            print(line, flush=True)

    show(machine)
    checks = []
    for backend, device in devices.items():
        for layer, own in tests(backend, device, args.precision):
            faults = {name: fault_in(test) for name, test in own.items()}
            verdicts = (f"{test} {'FAILED' if fault else 'ok'}" for test, fault in faults.items())
            show(f"{backend:<8}{layer:<41}{', '.join(verdicts)}")
            for test, fault in faults.items():
                checks.append({"backend": backend, "layer": layer, "test": test, "fault": fault})
                if fault:
                    show(f"  {test}: {fault}")
    for name, reason in skipped.items():
        show(f"{name:<8}skipped: {reason}")
    failed = sum(check["fault"] is not None for check in checks)
    show(f"{len(checks) - failed} passed, {failed} failed")
    if args.json:
        summary = {"machine": machine, "passed": not failed, "skipped": skipped}
        print(json.dumps({**summary, "checks": checks}))
    if failed:
        raise SystemExit(MISMATCH)
