"""The figures as the generated blocks of the docs."""

import statistics
from collections.abc import Iterator

from experiments.publishing import Results
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, TORCH

from . import layers, limits, peers, serving, sweep
from . import tables as view
from .case import Row
from .headlines import headlines
from .tables import markdown, rows_of, speedup, times

_LAYERS = (layers.LAYER, layers.ENCODER, layers.DROP_IN)
FORWARD = [name + layers.FORWARD for name in _LAYERS]
BACKWARD = [name + layers.BACKWARD for name in _LAYERS]
# By file name: the tables that a plot shows, and its description.
PLOTS = {
    "performance.png": ([*FORWARD, *BACKWARD], "Each speed-up over the best peer, as a bar"),
    "sweep.png": ([sweep.TABLE], "The speed-up over eager torch at each shape of the sweep"),
}
FAR_BELOW = 0.8  # of the limit


def summary(row: Row) -> str:
    """One line, to show progress."""
    if row["table"] == sweep.TABLE:
        return times(speedup(row, TORCH))
    _, *cells = next(iter(view.lines([row]))).items()
    return "; ".join(f"{name} {cell}" for name, cell in cells).replace("**", "")


def blocks(results: Results) -> dict[str, str]:
    pictures = (
        f"![{description}]({name})\n\n"
        for name, (titles, description) in PLOTS.items()
        if rows_of(results, *titles)
    )
    machine = f"On one core of {results['machine'].partition(';')[0]}:\n\n"
    others = "".join(f"- {sentence}\n" for sentence in _others(results))
    few = (
        {"work": work, "speed-up": times(ratio), "over": peer}
        for work, ratio, peer in headlines(results)
    )
    return {
        "summary": machine + others,
        "figures": "".join(pictures) + tables(results),
        "speed": machine + markdown(few),
    }


def tables(results: Results) -> str:
    bodies = {}
    for title in dict.fromkeys(row["table"] for row in results["rows"]):
        rows = rows_of(results, title)
        bodies[title] = markdown(view.lines(rows))
        if title == sweep.TABLE:
            bodies["Shapes of the sweep that lose"] = markdown(view.losses(rows))
    frozen = markdown(map(view.frozen, _frozen(results)))
    bodies = {"Frozen layers, over the best peer": frozen} | bodies
    sections = (f"### {title}\n\n{body}" for title, body in bodies.items() if body)
    return "\n".join([f"{results['machine']}.\n", *sections])


def _frozen(results: Results) -> list[Row]:
    return [row for row in rows_of(results, *FORWARD) if sweep.FROZEN in row["seconds"]]


def _spread(ratios: list[float]) -> str:
    low, middle, high = map(times, (min(ratios), statistics.median(ratios), max(ratios)))
    lost = f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)} lose"
    return f"{low} to {high}, median {middle}; {lost}"


def _others(results: Results) -> Iterator[str]:
    if rows := rows_of(results, serving.TABLE):
        for name in (peers.FROZEN["float32"], peers.FROZEN["int16"]):
            ratios = [speedup(row, ONNX_RUNTIME, name) for row in rows]
            yield f"Whole models, {name}, over ONNX Runtime in float32: {_spread(ratios)}."
        ratios = [speedup(row, TORCH) for row in rows]
        yield f"The same models under `hf.enable()`, over eager torch: {_spread(ratios)}."
    if rows := rows_of(results, sweep.TABLE):
        ratios = [speedup(row, TORCH) for row in rows]
        yield f"A sweep of shapes, over eager torch: {_spread(ratios)}."
    for rates in map(view.product_rates, rows_of(results, limits.LIMIT)):
        name, most = next(iter(rates.items()))
        share = rates[limits.MM] / most
        caveat = ", so speed-ups over eager torch are larger here than where it runs at the limit"
        yield (
            f"The fastest float32 product runs at {most:.0f} GFLOP/s ({name}). "
            f"{limits.MM} reaches {share:.0%} of that{caveat * (share < FAR_BELOW)}."
        )
