"""The figures as plots."""

from pathlib import Path

from matplotlib.figure import Figure

from experiments.publishing import Results
from hmlgsn_fast.diagnostics.benchmark import TORCH

from . import sweep
from .case import Row
from .headlines import Headline, headlines
from .report import PLOTS
from .tables import TIMES, best_peer, rows_of, speedup, times

HEADLINES = "headlines.png"  # the README's


def draw(results: Results, folder: Path) -> None:
    """Writes each plot that has any rows, and removes the others."""
    figures = {HEADLINES: _bars(few) if (few := headlines(results)) else None}
    for name, (titles, _) in PLOTS.items():
        if not (rows := rows_of(results, *titles)):
            figures[name] = None
        elif sweep.TABLE in titles:
            figures[name] = _scatter(rows)
        else:
            figures[name] = _bars(list(map(_over_best_peer, rows)))
    for name, figure in figures.items():
        if figure is None:
            (folder / name).unlink(missing_ok=True)
            continue
        figure.text(0.5, -0.01, results["machine"], fontsize=7, ha="center", va="top")
        figure.savefig(folder / name, dpi=100, bbox_inches="tight")


def _over_best_peer(row: Row) -> Headline:
    return Headline(f"{row['table']}: {row['row']}", speedup(row), best_peer(row))


def _bars(bars: list[Headline]) -> Figure:
    """From 1 on a logarithmic axis, so that a loss looks as large as a like gain."""
    figure = Figure(figsize=(12, 1 + 0.27 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for place, (_, ratio, peer) in enumerate(bars):
        axes.barh(place, ratio - 1, left=1, color="C0" if ratio >= 1 else "C3")
        label = f"  {times(ratio)} {peer}"
        axes.text(max(ratio, 1), place, label, fontsize=9, va="center")
    axes.set_yticks(range(len(bars)), [bar.work.replace("`", "") for bar in bars], fontsize=9)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(f"{{x:g}}{TIMES}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("speed over the peer, on one thread")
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
