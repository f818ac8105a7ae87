"""The results of a run: as data, as tables and as a plot."""

import os
import platform
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from experiments.publishing import DOCS, update_page, write_results
from hmlgsn_fast._support.markdown import table
from hmlgsn_fast.diagnostics.benchmark import OURS, Timings, duration
from hmlgsn_fast.ops.backends.cpu import instruction_set

from .limits import RATE_TABLE

PUBLISHED = Path(__file__).with_name("results.json")
PACKAGES = ("torch", "onnxruntime", "wordllama", "sentence-transformers")


@dataclass
class Results:
    machine: str
    # For each case: its `table`, its `row`, the `seconds` of each round, and extra `columns`.
    timed: list[dict[str, Any]] = field(default_factory=list)
    other: dict[str, list[dict[str, str]]] = field(default_factory=dict)


def describe_machine() -> str:
    processor = platform.processor()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return (
        f"{processor}, {os.cpu_count()} cores, {instruction_set()}; "
        f"Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    )


def tables(results: Results) -> str:
    rows = defaultdict(list)
    for case in results.timed:
        rows[case["table"]].append(_row(case))
    sections = (
        f"### {title}\n\n" + table(list(cells[0]), (list(row.values()) for row in cells))
        for title, cells in (rows | results.other).items()
    )
    return "\n".join([f"{results.machine}.\n", *sections])


def blocks(results: Results) -> dict[str, str]:
    return {"figures": tables(results)}


def save(results: Results, folder: Path) -> None:
    write_results(folder / "bench.json", asdict(results))
    (folder / "bench.md").write_text(tables(results), encoding="utf-8")
    plot(results, folder / "bench.png")


def publish(results: Results) -> None:
    write_results(PUBLISHED, asdict(results))
    update_page("performance.md", blocks(results))
    plot(results, DOCS / "performance.png")


def plot(results: Results, path: Path) -> None:
    shown = [case for case in results.timed if case["table"].startswith(("Layer", "Encoder"))]
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(shown)), layout="constrained")
    axes = figure.subplots()
    titles = list(dict.fromkeys(case["table"] for case in shown))
    for place, case in enumerate(shown):
        bar = axes.barh(place, _timings(case).speedup(), color=f"C{titles.index(case['table'])}")
        axes.bar_label(bar, fmt="%.1f", padding=3)
    axes.set_yticks(range(len(shown)), [f"{case['table']}: {case['row']}" for case in shown])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("times as fast as the best peer (float32, one thread)")
    figure.supxlabel(results.machine, fontsize=7)
    figure.savefig(path, dpi=100)


def _timings(case: dict[str, Any]) -> Timings:
    return Timings((OURS,), case["seconds"])


def _row(case: dict[str, Any]) -> dict[str, str]:
    timings = _timings(case)
    row = {"work": case["row"], "ours": duration(timings.median(OURS))}
    if case["table"] != RATE_TABLE and (peer := timings.best_peer):
        low, high = timings.speedup_range()
        row["best peer"] = f"{duration(timings.median(peer))} ({peer})"
        row["speed-up"] = f"**{timings.speedup():.3g}×**"  # noqa: RUF001
        row["range"] = f"{low:.3g} to {high:.3g}" if case["seconds"][OURS][1:] else "one round"
    return row | case["columns"]
