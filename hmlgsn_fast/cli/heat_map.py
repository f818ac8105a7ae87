"""An explanation as a picture."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.printable import printable
from hmlgsn_fast.cli.score_plot import saved_figure
from hmlgsn_fast.model.explain import Explanation

INCHES_PER_CELL = 0.42
# Past this many words the cells shrink, and lose their numbers.
MAX_NUMBERED_WORDS = 24
MAX_LABEL_CHARACTERS = 24


def save_heat_map(explanation: Explanation, path: str) -> None:
    """The matrices side by side, and below them each sentence's winning widths and gates."""
    left, right, matrices = explanation.left, explanation.right, explanation.matrices()
    sides = {"first": left, "second": right}
    widths = [f"width {width}" for width in explanation.widths]
    longest = max(len(left.words), len(right.words))
    cell = INCHES_PER_CELL * min(1, (MAX_NUMBERED_WORDS / longest) ** 0.6)
    below = [INCHES_PER_CELL * len(rows) for rows in (widths, left.gates) if rows]
    heights = [height + 1.3 for height in (cell * len(left.words), *below)]
    width = (2 if below else 1) * (cell * max(longest, 7) + 2)

    with saved_figure(path, width, sum(heights) + 0.4) as figure:
        figure.suptitle(f"Score {explanation.score:.4f}", fontweight="bold")
        bands = iter(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
        top = next(bands).subplots(1, len(matrices), squeeze=False).flat
        for axes, (name, matrix) in zip(top, matrices.items(), strict=True):
            # Each has its own scale: distances in different spaces cannot be compared.
            image = _cells(axes, matrix, left.words, right.words, "z.2f", cmap="viridis_r", vmin=0)
            axes.set_title(f"Cosine distance between {name}")
            axes.figure.colorbar(image, ax=axes)
        if widths:
            for axes, (which, side) in zip(next(bands).subplots(1, 2), sides.items(), strict=True):
                most = side.wins[0].sum()
                _cells(axes, side.wins.T, widths, side.words, "d", cmap="Blues", vmin=0, vmax=most)
                axes.set_title(f"Groups won, {which} sentence")
        if left.gates:
            for axes, (which, side) in zip(next(bands).subplots(1, 2), sides.items(), strict=True):
                values, scale = side.weights.T, {"cmap": "RdBu_r", "vmin": -2, "vmax": 2}
                _cells(axes, values, side.gates, side.words, "z.2f", **scale)
                axes.set_title(f"Weights and gates, {which} sentence")


def _cells(
    axes: Any, values: NDArray[Any], rows: list[str], columns: list[str], style: str, **colours: Any
) -> Any:
    image = axes.imshow(values, aspect="auto", **colours)
    axes.set_yticks(range(len(rows)), map(_label, rows))
    axes.set_xticks(
        range(len(columns)), map(_label, columns), rotation=45, ha="right", rotation_mode="anchor"
    )
    if max(values.shape) <= MAX_NUMBERED_WORDS:
        brightness = image.to_rgba(values)[..., :3] @ (0.3, 0.59, 0.11)
        for (row, column), value in np.ndenumerate(values):
            ink = "black" if brightness[row, column] > 0.5 else "white"
            axes.text(column, row, f"{value:{style}}", ha="center", va="center", size=8, color=ink)
    return image


def _label(word: str) -> str:
    shown = printable(word)
    return shown if len(shown) <= MAX_LABEL_CHARACTERS else shown[: MAX_LABEL_CHARACTERS - 1] + "…"
