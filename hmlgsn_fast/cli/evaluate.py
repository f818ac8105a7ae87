"""`hmlgsn evaluate`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Iterator
from typing import Any

from hmlgsn_fast._support.printable import printable
from hmlgsn_fast.cli import options

GRADED = {"pearson": "Pearson (95%)", "spearman": "Spearman (95%)", "mse": "MSE (95%)"}
BINARY = {
    "auc": "AUC (95%)",
    "average_precision": "average precision (95%)",
    "f1": "best F1",
    "threshold": "at threshold",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="files of labelled pairs")
    options.add_model(parser)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each file")
    parser.add_argument(
        "--plot",
        metavar="FILE",
        help="save a plot of scores against labels: .png, .svg or .pdf",
    )
    options.add_device(parser)
    options.add_precision(parser)
    options.add_pair_options(parser)


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.cli import score_plot
    from hmlgsn_fast.data import load_pairs
    from hmlgsn_fast.training.evaluation import evaluate_in_full

    if args.plot:
        score_plot.check_plot(args.plot)
        options.protect_inputs(args.plot, *args.files, model=args.model)
    files = [load_pairs(path, **options.pair_options(args)) for path in args.files]
    parts = options.load_encoder(args).parts

    panels = []
    for path, pairs in zip(args.files, files, strict=True):
        result, predictions = evaluate_in_full(parts, pairs)
        panels.append((pairs.name, predictions))
        print(
            json.dumps({"file": path, **result}) if args.json else _report(path, result), flush=True
        )
    if args.plot:
        score_plot.save_plot(panels, args.plot)


def _report(path: str, result: dict[str, Any]) -> str:
    low, high = result["score_range"]
    tables = [
        _table(result, measures)
        for measures in (GRADED, BINARY)
        if measures.keys() <= result.keys()
    ]
    return f"{printable(path)} (labels from {low:g} to {high:g})\n" + "\n".join(tables)


def _table(result: dict[str, Any], measures: dict[str, str]) -> str:
    rows = [("", "pairs", *measures.values()), *_rows("all", result, measures)]
    for genre, figures in result["genres"].items():
        rows += _rows(printable(genre), figures, measures)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def _rows(name: str, figures: dict[str, Any], measures: Iterable[str]) -> Iterator[tuple[str, ...]]:
    def cell(metric: str) -> str:
        ends = figures["intervals"].get(metric)
        return _number(figures[metric]) + (f" ({ends[0]:.3f}, {ends[1]:.3f})" if ends else "")

    baseline = figures["baseline"]
    yield name, f"{figures['pairs']:,}", *map(cell, measures)
    plain = (_number(baseline[metric]) if metric in baseline else "" for metric in measures)
    yield "  mean of vectors", "", *plain


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
