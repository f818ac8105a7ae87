"""Scores against labels, as a picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hmlgsn_fast._support.files import atomic_file
from hmlgsn_fast._support.optional import import_optional
from hmlgsn_fast._support.printable import printable
from hmlgsn_fast.training.evaluation import Predictions

FORMATS = ("png", "svg", "pdf")
PANELS_PER_ROW = 3


def check_plot(path: str) -> str:
    """The picture's format. Raises before any scoring is done if it could not be drawn."""
    kind = Path(path).suffix[1:].lower()
    if kind not in FORMATS:
        raise ValueError(f"--plot is {path}, but must end in .{', .'.join(FORMATS)}")
    import_optional("matplotlib", extra="plot", purpose="--plot")
    return kind


def save_plot(panels: Sequence[tuple[str, Predictions]], path: str) -> None:
    kind = check_plot(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns, rows = min(len(panels), PANELS_PER_ROW), -(-len(panels) // PANELS_PER_ROW)
    # Whatever the user's matplotlibrc says, `$` in a file's name is a dollar sign.
    with rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = Figure(figsize=(4.5 * columns, 4.5 * rows), layout="constrained")
        for position, (name, predictions) in enumerate(panels, start=1):
            draw = _histograms if predictions.is_binary else _scatter
            draw(figure.add_subplot(rows, columns, position), printable(name), predictions)
        with atomic_file(path) as file:
            figure.savefig(file, format=kind, dpi=120)


def _scatter(axes: Any, name: str, predictions: Predictions) -> None:
    labels, scores = predictions.labels, predictions.scores
    r = predictions.figures()["pearson"]
    title = name + ("" if r is None else f"\nPearson {r:.3f}")
    opacity = min(0.8, max(0.03, 1000 / len(labels)))
    axes.scatter(labels, scores, s=9, alpha=opacity, linewidths=0, rasterized=True)
    axes.axline((labels[0], labels[0]), slope=1, color="grey", linewidth=1)
    axes.set(title=title, xlabel="Label", ylabel="Score, on the labels' scale")


def _histograms(axes: Any, name: str, predictions: Predictions) -> None:
    figures = predictions.figures()
    for value, label in enumerate(("No", "Yes")):
        scores = predictions.unit_scores[predictions.yes == value]
        axes.hist(scores, bins=40, range=(0, 1), alpha=0.6, label=label)
    best = f"Best F1, {figures['f1']:.3f}"
    axes.axvline(figures["threshold"], color="grey", linewidth=1, label=best)
    axes.legend()
    axes.set(title=f"{name}\nAUC {figures['auc']:.3f}", xlabel="Score", ylabel="Pairs")
