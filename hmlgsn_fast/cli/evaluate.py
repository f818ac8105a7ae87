"""`hmlgsn evaluate`."""

import argparse
import json
from collections.abc import Iterable, Iterator
from typing import Any

from hmlgsn_fast._support.printable import aligned, printable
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
    options.add_classes(parser, of="each FILE")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each file")
    parser.add_argument(
        "--plot",
        metavar="FILE",
        help="save a plot of scores against labels: .png, .svg or .pdf",
    )
    options.add_inference(parser)
    options.add_pair_options(parser)


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.cli import score_plot
    from hmlgsn_fast.training.evaluation import evaluate_classes, evaluate_in_full

    if args.plot and args.classes:
        raise ValueError("--plot draws the scores of pairs; leave it out with --classes")
    if args.plot:
        score_plot.check_plot(args.plot)
        options.protect_inputs(args.plot, *args.files, model=args.model)
    files = list(map(options.example_reader(args), args.files))
    encoder = options.load_encoder(args)
    report = _class_report if args.classes else _report

    panels = []
    for path, examples in zip(args.files, files, strict=True):
        if args.classes:
            result = evaluate_classes(encoder, examples)
        else:
            result, predictions = evaluate_in_full(encoder.parts, examples)
            panels.append((examples.name, predictions))
        print(
            json.dumps({"file": path, **result}) if args.json else report(path, result), flush=True
        )
    if args.plot:
        score_plot.save_plot(panels, args.plot)


def _class_report(path: str, result: dict[str, Any]) -> str:
    lines = [f"{path}: {result['texts']:,} texts"]
    lines.append("accuracy {accuracy:.3f}, macro F1 {macro_f1:.3f}".format_map(result))
    lines += map("{texts:>6,}  {label} taken for {predicted}".format_map, result["confused"])
    return "".join(printable(line) + "\n" for line in lines)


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
        rows += _rows(genre, figures, measures)
    return aligned(rows, str.ljust) + "\n"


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
