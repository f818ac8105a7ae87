"""`hmlgsn bench`"""

from __future__ import annotations

import argparse
import json
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.cli import options
from hmlgsn_fast.cli.check import MISMATCH, add_precision
from hmlgsn_fast.cli.terminal import report

if TYPE_CHECKING:
    from hmlgsn_fast.diagnostics.benchmark import Timings
    from hmlgsn_fast.diagnostics.tasks import Task, Trial

_STACK = ("hidden_size", "num_layers", "bidirectional")
# The constructor's arguments that have flags.
LAYERS = {
    "GroupCNN": ("groups", "widths"),
    "ConvBank": ("filters", "widths", "padding", "pool"),
    "BiGRU": ("hidden_size",),
    "GRU": _STACK,
    "LSTM": _STACK,
    "HMLGSN": ("groups", "widths", "hidden_size", "cell"),
}
_HIDDEN_SIZE = 128  # GRU and LSTM have no default


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def size(group: Any, flag: str, text: str, default: int | None = None) -> None:
        text += f" (default: {default})" if default else ""
        group.add_argument(flag, type=options.positive_int, default=default, metavar="N", help=text)

    spellings = {name.lower(): name for name in LAYERS}
    parser.add_argument(
        "layer",
        type=lambda name: spellings.get(name.lower(), name),
        choices=LAYERS,
        help="the layer to time",
    )
    batch = parser.add_argument_group("the batch")
    size(batch, "--sentences", "the batch size", 64)
    size(batch, "--words", "in the longest sentence", 32)
    size(batch, "--min-words", "in the shortest; lengths spread evenly (default: no padding)")
    size(batch, "--features", "of a word", 300)

    layer = parser.add_argument_group("the layer (defaults: its constructor's)")
    size(layer, "--groups", "GroupCNN, HMLGSN")
    size(layer, "--filters", "ConvBank")
    layer.add_argument("--widths", type=_widths, metavar="3,5,7", help="GroupCNN, ConvBank, HMLGSN")
    layer.add_argument("--padding", choices=("valid", "same"), help="ConvBank")
    layer.add_argument("--pool", choices=("words", "none"), help="ConvBank")
    size(
        layer, "--hidden-size", f"BiGRU, HMLGSN; GRU and LSTM, where the default is {_HIDDEN_SIZE}"
    )
    size(layer, "--num-layers", "GRU, LSTM")
    layer.add_argument("--bidirectional", action="store_true", default=None, help="GRU, LSTM")
    layer.add_argument("--cell", choices=CELLS, help="HMLGSN")

    parser.add_argument(
        "--dtype",
        choices=("float32", "float64", "bfloat16", "float16"),
        default="float32",
        help="(default: float32)",
    )
    parser.add_argument(
        "--autocast", action="store_true", help="run both under torch.autocast, in bfloat16"
    )
    add_precision(parser, "time the layer")
    size(parser, "--threads", "(default: torch's)")
    size(parser, "--rounds", "of timing", 7)
    options.add_device(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with every round's time")


def run(args: argparse.Namespace) -> None:
    import torch

    from hmlgsn_fast._support.devices import resolve_device
    from hmlgsn_fast._support.markdown import table
    from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH, duration
    from hmlgsn_fast.diagnostics.machine import describe_machine
    from hmlgsn_fast.diagnostics.tasks import Trial

    if args.precision and (args.dtype != "float32" or args.device not in ("auto", "cpu")):
        raise ValueError("--precision freezes a float32 layer on a CPU; drop --dtype and --device")
    if args.autocast and (args.precision or args.dtype != "float32"):
        raise ValueError("--autocast lowers a float32 layer; drop --dtype and --precision")
    task, device = _task(args), resolve_device("cpu" if args.precision else args.device)
    threads = args.threads or torch.get_num_threads()
    try:
        trial = Trial(task, getattr(torch, args.dtype), device)
        passes = {"forward": _timings(trial, args, False, threads)}
        if not args.precision:
            passes["with backward"] = _timings(trial, args, True, threads)
    except RuntimeError as error:  # torch is out of memory, or lacks this type on this device
        raise ValueError(f"cannot run {task} in {args.dtype}: {error}") from error
    for name, timings in passes.items():
        for candidate, reason in timings.failures.items():
            report(f"hmlgsn: {name}, {candidate} does not agree with {TORCH}: {reason}")
    if any(timings.failures.keys() & {OURS, TORCH} for timings in passes.values()):
        raise SystemExit(MISMATCH)

    machine = describe_machine(device)
    if args.json:
        setting = {"dtype": args.dtype, "device": str(device), "threads": threads}
        figures: dict[str, Any] = {
            name.replace(" ", "_"): {"speedup": each.speedup(OURS, TORCH), "seconds": each.seconds}
            for name, each in passes.items()
        }
        if args.autocast:
            figures["autocast"] = "bfloat16"
        if args.precision:
            figures |= {"precision": args.precision, "error": passes["forward"].errors[OURS]}
        print(json.dumps({"machine": machine, "task": str(task), **setting, **figures}))
        return
    rows = [
        [
            name,
            duration(timings.median(OURS)),
            peer,
            duration(timings.median(peer)),
            f"{timings.speedup(OURS, peer):.2f}x",
            "{:.2f} to {:.2f}".format(*timings.speedup_range(peer)),
        ]
        for name, timings in passes.items()
        for peer in filter(None, map(timings.fastest, (TORCH, ONNX_RUNTIME)))
    ]
    kind = "bfloat16 autocast" if args.autocast else args.dtype
    if args.precision:
        kind = f"frozen {args.precision} (relative error {passes['forward'].errors[OURS]:.1e})"
    print(f"{machine}\n{task}; {kind}, {device}, {threads} thread{'s' * (threads > 1)}\n")
    print(table(["pass", OURS, "peer", "its time", "speed-up", "range"], rows), end="")


def _timings(trial: Trial, args: argparse.Namespace, backward: bool, threads: int) -> Timings:
    import torch

    import hmlgsn_fast as hf
    from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH, Benchmark
    from hmlgsn_fast.diagnostics.tasks import PRECISIONS, tolerance

    layer = hf.freeze(trial.layer, precision=args.precision) if args.precision else trial.layer
    allowed = PRECISIONS.get(args.precision)
    if args.precision == "int8" and trial.task.layer == "HMLGSN":
        # Rounding follows a row's largest weight, which is twice as far out in its normal ones.
        allowed = 2 * PRECISIONS["int8"]
    candidate = trial.candidate
    if args.autocast:
        candidate, trial.tolerance = trial.under_autocast, tolerance(torch.bfloat16)
    ours = candidate(layer, backward, threads=threads, tolerance=allowed)
    plain, on_gpu = candidate(trial.twin, backward, threads=threads), trial.x.is_cuda
    candidates = {OURS: ours, TORCH: plain}
    is_installed = find_spec("onnx") and find_spec("onnxruntime")
    if is_installed and args.dtype == "float32" and not (backward or on_gpu or args.autocast):
        from hmlgsn_fast.diagnostics import onnx_peers

        for name, form in onnx_peers.forms(ONNX_RUNTIME, trial.task).items():
            candidates[name] = onnx_peers.onnx_runtime(form(trial), threads)
    return Benchmark(candidates, [OURS], plain, trial.tolerance, on_gpu).run(args.rounds)


def _task(args: argparse.Namespace) -> Task:
    from hmlgsn_fast.diagnostics.tasks import DROP_INS, Task, spread_lengths

    names = dict.fromkeys(name for names in LAYERS.values() for name in names)
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    for name in given:
        if name not in LAYERS[args.layer]:
            own = ", ".join(map(_flag, LAYERS[args.layer]))
            raise ValueError(f"{args.layer} has no {_flag(name)}; it takes {own}")
    if given.get("pool") == "none":
        given["pool"] = None
    if args.layer in DROP_INS:
        given = {"hidden_size": _HIDDEN_SIZE, **given}
    shortest = args.min_words or args.words
    if shortest > args.words:
        raise ValueError(f"--min-words is {shortest}, but --words is only {args.words}")
    lengths = spread_lengths(args.sentences, shortest, args.words)
    return Task(args.layer, lengths, args.features, given)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _widths(text: str) -> tuple[int, ...]:
    return tuple(options.positive_int(width.strip()) for width in text.split(","))
