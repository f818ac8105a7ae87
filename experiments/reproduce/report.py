"""The tables and the figure of docs/accuracy.md. A row appears once its run has a result."""

import io
import statistics
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from experiments.publishing import DOCS, Results, update_page, write
from experiments.reproduce import runs
from hmlgsn_fast._support.markdown import table

FIGURE = "accuracy-sweeps.png"
METRICS = ("pearson", "spearman", "mse")
GENRES = ("news", "captions", "forums")
ROWS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def publish(results: Results) -> None:
    update_page("accuracy.md", blocks(results))
    write(DOCS / FIGURE, _figure(results))


def blocks(results: Results) -> dict[str, str]:
    header = ("model", "seeds", "Pearson", "Spearman", "MSE")
    claim = ["the 2020 paper's claim", "", *ROWS["claim"]]
    return {
        "sick": table(header, [claim, *_metric_rows(results, ROWS["sick"])]),
        "taught": table(header, _metric_rows(results, ROWS["taught"])),
        "widths": table((*header, "the paper's claim"), _metric_rows(results, ROWS["widths"])),
        "general": table(("model", "STS Benchmark", *GENRES, "MSRvid"), _general_rows(results)),
    }


def _values(results: Results, name: str, *keys: str) -> list[float]:
    """One figure from each seed that has it."""
    values = [result for job, result in sorted(results.items()) if job.rpartition(".")[0] == name]
    for key in keys:
        values = [value[key] for value in values if value.get(key) is not None]
    return values


def _cell(values: Sequence[float]) -> str:
    spread = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.3f}{spread}" if values else ""


def _metric_rows(results: Results, rows: list[list[str]]) -> Iterator[list[str]]:
    for label, name, *claim in rows:
        if seeds := len(_values(results, name, "pearson")):
            cells = (_cell(_values(results, name, metric)) for metric in METRICS)
            yield [label, str(seeds), *cells, *claim]


def _general_rows(results: Results) -> Iterator[list[str]]:
    yield ["the 2020 paper's claim", "", "0.876", "0.833", "0.833", "0.941"]
    for label, model in ROWS["general"]:
        columns = [
            _values(results, f"stsb-{model}", "pearson"),
            *(_values(results, f"stsb-{model}", "genres", genre, "pearson") for genre in GENRES),
            _values(results, f"msrvid-{model}", "pearson"),
        ]
        if any(columns):
            yield [label, *map(_cell, columns)]


def _curves(results: Results) -> dict[str, dict[str, dict[int, float]]]:
    """Pearson at seed 0, by swept setting, encoder and value."""
    sweeps = {"groups": runs.GROUP_COUNTS, "hidden_size": runs.HIDDEN_SIZES}
    return {
        setting: {
            encoder: {
                value: results[job]["pearson"]
                for value in values
                if (job := f"{runs.grid_run(encoder, **{setting: value}).name}.0") in results
            }
            for encoder in runs.ENCODERS
        }
        for setting, values in sweeps.items()
    }


def _figure(results: Results) -> bytes:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    names = ("Filters of each width (groups)", "Hidden size")
    for axes, name, curves in zip(panels, names, _curves(results).values(), strict=True):
        for (encoder, points), marker in zip(curves.items(), "os^D", strict=True):
            axes.plot(list(points), list(points.values()), marker=marker, label=encoder)
        axes.set(xlabel=name, xticks=sorted({x for points in curves.values() for x in points}))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Pearson on SICK test")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()
