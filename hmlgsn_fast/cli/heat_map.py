"""An explanation as a picture."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.files import atomic_file
from hmlgsn_fast._support.optional import import_optional
from hmlgsn_fast._support.printable import printable
from hmlgsn_fast.model.explain import Explanation

FORMATS = ("png", "svg", "pdf")
INCHES_PER_CELL = 0.42
# Past this many words the cells shrink, and lose their numbers.
MAX_NUMBERED_WORDS = 24
MAX_LABEL_CHARACTERS = 24


def save_heat_map(explanation: Explanation, path: str) -> None:
    kind = Path(path).suffix[1:].lower()
    if kind not in FORMATS:
        raise ValueError(f"--plot is {path}, but must end in .{', .'.join(FORMATS)}")
    matplotlib = import_optional("matplotlib", extra="plot", purpose="--plot")
    # Whatever the user's matplotlibrc says, `$` in a word is a dollar sign.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = _draw(explanation)
        with atomic_file(path) as file:
            figure.savefig(file, format=kind, dpi=120)


def _draw(explanation: Explanation) -> Any:
    """The matrices side by side, and below them the winning widths of each sentence."""
    from matplotlib.figure import Figure

    left, right, widths = explanation.left, explanation.right, explanation.widths
    matrices = explanation.matrices()
    longest = max(len(left.words), len(right.words))
    cell = INCHES_PER_CELL * min(1, (MAX_NUMBERED_WORDS / longest) ** 0.6)
    heights = [cell * len(left.words)] + ([INCHES_PER_CELL * len(widths)] if widths else [])
    size = (len(matrices) * (cell * max(longest, 7) + 2), sum(heights) + 1.3 * len(heights) + 0.4)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(f"Score {explanation.score:.4f}", fontweight="bold")
    grid = figure.subplots(len(heights), len(matrices), squeeze=False, height_ratios=heights)

    for axes, (name, matrix) in zip(grid[0], matrices.items(), strict=True):
        # Each has its own scale: distances in different spaces cannot be compared.
        image = _cells(axes, matrix, left.words, right.words, ".2f", cmap="viridis_r", vmin=0)
        axes.set_title(f"Cosine distance between {name}")
        figure.colorbar(image, ax=axes)
    if widths:
        rows = [f"width {width}" for width in widths]
        for axes, which, side in zip(grid[1], ("first", "second"), (left, right), strict=True):
            groups = side.wins[0].sum()
            _cells(axes, side.wins.T, rows, side.words, "d", cmap="Blues", vmin=0, vmax=groups)
            axes.set_title(f"Groups won, {which} sentence")
    return figure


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
