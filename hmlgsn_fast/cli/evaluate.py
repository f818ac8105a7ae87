"""`hmlgsn evaluate`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from typing import Any

from hmlgsn_fast._support.printable import printable
from hmlgsn_fast.cli import options

HEADER = ("", "pairs", "Pearson (95%)", "Spearman (95%)", "MSE (95%)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="files of labelled pairs")
    options.add_model(parser)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each file")
    parser.add_argument(
        "--plot",
        metavar="FILE",
        help="save a scatter plot of scores and labels: .png, .svg or .pdf",
    )
    options.add_device(parser)
    options.add_pair_options(parser)


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.cli import scatter
    from hmlgsn_fast.data import load_pairs
    from hmlgsn_fast.training.evaluation import evaluate_in_full

    if args.plot:
        scatter.check_plot(args.plot)
        options.protect_inputs(args.plot, *args.files, model=args.model)
    files = [load_pairs(path, **options.pair_options(args)) for path in args.files]
    parts = options.load_encoder(args).parts

    panels = []
    for path, pairs in zip(args.files, files, strict=True):
        result, predictions = evaluate_in_full(parts, pairs)
        panels.append((pairs.name, predictions))
        print(
            json.dumps({"file": path, **result}) if args.json else _table(path, result), flush=True
        )
    if args.plot:
        scatter.save_scatter(panels, args.plot)


def _table(path: str, result: dict[str, Any]) -> str:
    rows = [HEADER, *_rows("all", result)]
    for genre, figures in result["genres"].items():
        rows += _rows(printable(genre), figures)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    low, high = result["score_range"]
    return "\n".join([f"{printable(path)} (labels from {low:g} to {high:g})", *lines, ""])


def _rows(name: str, figures: dict[str, Any]) -> Iterator[tuple[str, str, str, str, str]]:
    def cell(metric: str) -> str:
        ends = figures["intervals"][metric]
        return _number(figures[metric]) + (f" ({ends[0]:.3f}, {ends[1]:.3f})" if ends else "")

    baseline = figures["baseline"]
    yield name, f"{figures['pairs']:,}", cell("pearson"), cell("spearman"), cell("mse")
    yield "  mean of vectors", "", _number(baseline["pearson"]), _number(baseline["spearman"]), ""


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
