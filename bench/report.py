"""Turns pytest-benchmark's JSON into tables and a plot: `python -m bench.report RESULTS.json`."""

import argparse
import json
import platform
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from hmlgsn_fast.ops.backends.cpu import instruction_set

from . import footprint
from .contest import OURS, Contest
from .limits import RATE_TABLE
from .test_speed import CONTESTS

MARKER = "<!-- figures: written by `make bench-docs` -->"


@dataclass(frozen=True)
class Outcome:
    contest: Contest
    turns: Mapping[str, Sequence[float]]  # each contender's median seconds in each turn

    def seconds(self, name: str) -> float:
        return statistics.median(self.turns[name])

    @property
    def peer(self) -> str:
        return min(self.turns.keys() - {OURS}, key=self.seconds)

    @property
    def ratio(self) -> float:
        return self.seconds(self.peer) / self.seconds(OURS)

    def row(self) -> dict[str, str]:
        peer, ours = self.seconds(self.peer), self.seconds(OURS)
        row = {"work": self.contest.row, "ours": _duration(ours)}
        if self.contest.table != RATE_TABLE:
            ratios = [a / b for a, b in zip(self.turns[self.peer], self.turns[OURS], strict=True)]
            row["against"] = f"{_duration(peer)} ({self.peer})"
            row["ratio"] = f"**{self.ratio:.3g}×**"  # noqa: RUF001
            row["by turn"] = f"{min(ratios):.3g} to {max(ratios):.3g}" if ratios[1:] else "one turn"
        return row | {column: note(peer, ours) for column, note in self.contest.notes.items()}


def outcomes(results: Mapping[str, Any]) -> list[Outcome]:
    turns: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for entry in results["benchmarks"]:
        labels = entry["extra_info"]
        turns[labels["contest"]][labels["contender"]].append(entry["stats"]["median"])
    return [Outcome(CONTESTS[index], times) for index, times in turns.items() if len(times) > 1]


def machine(results: Mapping[str, Any]) -> str:
    cpu = results["machine_info"]["cpu"]
    packages = ("torch", "onnxruntime", "wordllama", "sentence-transformers")
    return (
        f"{cpu.get('brand_raw')} (family {cpu.get('family')}, model {cpu.get('model')}), "
        f"{cpu.get('count')} cores, {instruction_set()}; Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in packages)
    )


def table(title: str, rows: Sequence[Mapping[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def plot(results: Sequence[Outcome], caption: str, path: Path) -> None:
    shown = [result for result in results if result.contest.table.startswith(("Layer", "Encoder"))]
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(shown)), layout="constrained")
    axes = figure.subplots()
    tables = list(dict.fromkeys(result.contest.table for result in shown))
    for place, result in enumerate(shown):
        colour = f"C{tables.index(result.contest.table)}"
        axes.bar_label(axes.barh(place, result.ratio, color=colour), fmt="%.1f", padding=3)
    axes.set_yticks(range(len(shown)), [f"{r.contest.table}: {r.contest.row}" for r in shown])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("times as fast as the best peer (float32, one thread)")
    figure.supxlabel(caption, fontsize=7)
    figure.savefig(path, dpi=100)


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--times-only", action="store_true", help="skip memory and start-up")
    parser.add_argument("--page", type=Path, help="a page whose figures are to be replaced")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text(encoding="utf-8"))
    finished, rows = outcomes(results), defaultdict(list)
    for outcome in finished:
        rows[outcome.contest.table].append(outcome.row())
    if not arguments.times_only:
        rows["Start-up"] = footprint.start_up()
        if platform.libc_ver()[0] == "glibc":
            rows["Peak memory above the inputs"] = footprint.memory()
    report = "\n".join([f"{machine(results)}.\n", *(table(*item) for item in rows.items())])
    print(report)
    arguments.results.with_suffix(".md").write_text(report, encoding="utf-8")
    plot(finished, machine(results), (arguments.page or arguments.results).with_suffix(".png"))
    if arguments.page:
        before, _, after = arguments.page.read_text(encoding="utf-8").split(MARKER)
        arguments.page.write_text(
            f"{before}{MARKER}\n\n{report}\n{MARKER}{after}", encoding="utf-8"
        )


if __name__ == "__main__":
    main()
