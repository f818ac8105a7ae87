"""Users' text, made safe to show."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence


def printable(text: str) -> str:
    """`text` with control, format and line-break characters written as escapes, such as \\x1b."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def aligned(rows: Iterable[Sequence[str]], justify: Callable[[str, int], str] = str.rjust) -> str:
    """A table for a terminal, whose columns line up in any script."""
    columns = [list(map(printable, column)) for column in zip(*rows, strict=True)]
    for cells in columns:
        size = max(map(_width, cells))
        cells[:] = [justify(cell, len(cell) + size - _width(cell)) for cell in cells]
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _width(text: str) -> int:
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
