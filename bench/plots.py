"""The figures as plots."""

from pathlib import Path

from matplotlib.figure import Figure

from experiments.publishing import Results
from hmlgsn_fast.diagnostics.benchmark import TORCH

from . import sweep
from .case import Row
from .report import PLOTS, rows_of
from .tables import TIMES, speedup


def draw(results: Results, folder: Path) -> None:
    """Writes each plot that has any rows, and removes the others."""
    for name, (titles, _) in PLOTS.items():
        if not (rows := rows_of(results, *titles)):
            (folder / name).unlink(missing_ok=True)
            continue
        figure = _scatter(rows) if sweep.TABLE in titles else _bars(rows)
        figure.text(0.5, -0.01, results["machine"], fontsize=7, ha="center", va="top")
        figure.savefig(folder / name, dpi=100, bbox_inches="tight")


def _bars(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(12, 1.2 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    titles = list(dict.fromkeys(row["table"] for row in rows))
    for place, row in enumerate(rows):
        bar = axes.barh(place, speedup(row), color=f"C{titles.index(row['table'])}")
        axes.bar_label(bar, fmt="%.2f", padding=3)
    labels = [f"{row['table']}: {row['row']}".replace("`", "") for row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=9)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("times as fast as the best peer (float32, one thread)")
    return figure


def _scatter(rows: list[Row]) -> Figure:
    layers = list(dict.fromkeys(row["layer"] for row in rows))
    figure = Figure(figsize=(1 + 2.8 * len(layers), 4.2), layout="constrained")
    panels = figure.subplots(1, len(layers), sharex=True, sharey=True, squeeze=False)[0]
    for axes, layer in zip(panels, layers, strict=True):
        for backward, threads in sweep.SETTINGS:
            key = layer, backward, threads
            points = [row for row in rows if (row["layer"], row["backward"], row["threads"]) == key]
            axes.scatter(
                [row["flop"] for row in points],
                [speedup(row, TORCH) for row in points],
                s=22,
                marker="o" if threads == 1 else "x",
                color="C1" if backward else "C0",
                alpha=0.75,
                label=sweep.setting(backward, threads),
            )
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(title=layer, xscale="log", xlabel="FLOP of the forward pass")
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter(f"{{x:g}}{TIMES}")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("times as fast as eager torch (float32)")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    return figure
