"""Standard error: messages, warnings and progress bars. Results never go through here."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from hmlgsn_fast._support import torchrun
from hmlgsn_fast._support.printable import printable

if TYPE_CHECKING:
    from tqdm import tqdm

_logger = logging.getLogger("hmlgsn_fast")


def report(message: str) -> None:
    """One line on standard error, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(printable(" ".join(message.splitlines())), file=sys.stderr)


def progress_bar(
    description: str, items: Iterable[Any] | None = None, *, unit: str, total: int | None = None
) -> tqdm[Any]:
    """A bar that shows only on a terminal, and not under --quiet. It yields and counts `items`."""
    from tqdm import tqdm

    is_shown = sys.stderr.isatty() and _logger.isEnabledFor(logging.INFO)
    return tqdm(items, description, total, unit=f" {unit}", leave=False, disable=not is_shown)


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
