"""Scores against labels as a picture, and the figure that every `--plot` saves."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hmlgsn_fast._support.files import atomic_file
from hmlgsn_fast._support.optional import import_optional
from hmlgsn_fast._support.printable import printable
from hmlgsn_fast.training.evaluation import Predictions

FORMATS = ("png", "svg", "pdf")
PANELS_PER_ROW = 3
TITLE_CHARACTERS = 32  # of a line, so that capitals fit a panel too


def check_plot(path: str) -> str:
    """The picture's format. Raises before any scoring is done if it could not be drawn."""
    kind = Path(path).suffix[1:].lower()
    if kind not in FORMATS:
        raise ValueError(f"--plot is {path}, but must end in .{', .'.join(FORMATS)}")
    import_optional("matplotlib", extra="plot", purpose="--plot")
    return kind


@contextmanager
def saved_figure(path: str, width: float, height: float) -> Iterator[Any]:
    """A figure of so many inches, which is saved when the block ends."""
    kind = check_plot(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Whatever the user's matplotlibrc says, `$` in a word or a file's name is a dollar sign.
    with rc_context({"text.parse_math": False, "text.usetex": False}):
        yield (figure := Figure(figsize=(width, height), layout="constrained"))
        with atomic_file(path) as file:
            figure.savefig(file, format=kind, dpi=120, bbox_inches="tight")


def save_plot(panels: Sequence[tuple[str, Predictions]], path: str) -> None:
    columns, rows = min(len(panels), PANELS_PER_ROW), -(-len(panels) // PANELS_PER_ROW)
    with saved_figure(path, 4.5 * columns, 4.5 * rows) as figure:
        for position, (name, predictions) in enumerate(panels, start=1):
            draw = _histograms if predictions.is_binary else _scatter
            title = textwrap.fill(printable(name), TITLE_CHARACTERS)
            draw(figure.add_subplot(rows, columns, position), title, predictions)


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
    best = f"Threshold {figures['threshold']:.3f} (F1 {figures['f1']:.3f})"
    axes.axvline(figures["threshold"], color="grey", linewidth=1, label=best)
    axes.legend()
    axes.set(title=f"{name}\nAUC {figures['auc']:.3f}", xlabel="Score", ylabel="Pairs")
