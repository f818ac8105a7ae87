"""Checks of plain arguments."""

import operator
from collections.abc import Collection, Sequence

MAX_WIDTHS = 8


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; choose one of {', '.join(map(repr, choices))}")


def checked_size(name: str, value: int, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} is {value}, but must be at least {least}")
    return operator.index(value)


def check_widths(widths: Sequence[int]) -> None:
    if not 1 <= len(widths) <= MAX_WIDTHS:
        raise ValueError(f"there are {len(widths)} widths; give between 1 and {MAX_WIDTHS}")
    for width in widths:
        if width % 2 == 0:
            raise ValueError(
                f"width {width} is even; a window needs a middle word, so use odd widths"
            )


def checked_widths(widths: Sequence[int], *, compete: bool = True) -> tuple[int, ...]:
    if not hasattr(widths, "__iter__"):
        raise TypeError(f"widths must be a sequence such as (3, 5, 7), not {widths!r}")
    widths = tuple(checked_size("a width", width) for width in widths)
    if compete:  # in a max across them
        check_widths(widths)
    return widths
