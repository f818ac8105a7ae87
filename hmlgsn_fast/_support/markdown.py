"""Markdown tables."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Nothing at all if there are no rows."""
    lines = "".join(map(_line, rows))
    return f"{_line(header)}{'|---' * len(header)}|\n{lines}" if lines else ""


def _line(cells: Sequence[object]) -> str:
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |\n"
