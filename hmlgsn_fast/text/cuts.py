"""The limits on a text, and the one warning that counts the texts cut to them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MAX_TEXT_CHARACTERS = 50_000
# At four bytes a character, only a text that normalising expands can have more.
MAX_TEXT_TOKENS = 1 << 18


_counts: ContextVar[list[int] | None] = ContextVar("cuts", default=None)


def report_cuts(cut: int, texts: int) -> None:
    if counts := _counts.get():
        counts[0] += cut
        counts[1] += texts
    elif cut:
        warnings.warn(
            f"{cut} of {texts} texts cut to the first "
            f"{MAX_TEXT_CHARACTERS:,} characters, or {MAX_TEXT_TOKENS:,} tokens",
            stacklevel=3,
        )


@contextmanager
def counting_cuts() -> Iterator[None]:
    """Adds up what is reported inside it, and reports that once."""
    token = _counts.set(counts := [0, 0])
    try:
        yield
    finally:
        _counts.reset(token)
    report_cuts(*counts)


@contextmanager
def ignoring_cuts() -> Iterator[None]:
    """For a second reading of texts, which would count them twice."""
    token = _counts.set([0, 0])
    try:
        yield
    finally:
        _counts.reset(token)
