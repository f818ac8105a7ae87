"""Standard error: messages, warnings and progress bars. Results never go through here."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from hmlgsn_fast._support import torchrun
from hmlgsn_fast._support.printable import printable

if TYPE_CHECKING:
    from tqdm import tqdm

_logger = logging.getLogger("hmlgsn_fast")

Item = TypeVar("Item")


def report(message: str) -> None:
    """One line on standard error, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(printable(" ".join(message.splitlines())), file=sys.stderr)


def progress_bar(description: str, *, unit: str, total: int | None = None) -> tqdm[Any]:
    """A bar that shows only on a terminal, and not under --quiet."""
    from tqdm import tqdm

    is_shown = sys.stderr.isatty() and _logger.isEnabledFor(logging.INFO)
    return tqdm(desc=description, unit=f" {unit}", total=total, leave=False, disable=not is_shown)


def counted(items: Iterable[Item], description: str) -> Iterator[Item]:
    with progress_bar(description, unit="sentences") as bar:
        for item in items:
            yield item
            bar.update()


@contextmanager
def reporting(*, quiet: bool) -> Iterator[None]:
    """Show the library's log and warnings as plain lines. Under torchrun, rank 0 has the log."""
    handler, level, propagate = _Handler(), _logger.level, _logger.propagate
    _logger.addHandler(handler)
    _logger.setLevel(logging.WARNING if quiet or torchrun.rank() > 0 else logging.INFO)
    _logger.propagate = False  # Some optional packages give the root logger a handler.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: report(f"warning: {message}")
            yield
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(level)
        _logger.propagate = propagate


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        report(record.getMessage())
