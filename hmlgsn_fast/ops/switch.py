"""The switch that `enable` and `disable` turn. It is on while any block is open."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.route import Route

is_on = False
has_been_on = False

_lock = threading.RLock()
_standing: set[object] = set()  # calls of `enable` that no block has taken over
_blocks: set[object] = set()


class _ThisThread(threading.local):
    is_paused = False


this_thread = _ThisThread()


class Hold:
    """Keeps the switch on: until `release_all`, or if it is entered, until the end of its block."""

    def __init__(self) -> None:
        with _changing():
            _standing.add(self)

    def __enter__(self) -> None:
        with _changing():
            _standing.discard(self)
            _blocks.add(self)

    def __exit__(self, *_: object) -> None:
        with _changing():
            _blocks.discard(self)


def release_all() -> None:
    """Blocks that are open hold the switch on again once one of them ends, or another begins."""
    with _changing(overrule=True):
        _standing.clear()


@contextmanager
def _changing(overrule: bool = False) -> Iterator[None]:
    global is_on, has_been_on
    with _lock:
        yield
        is_on = bool(_standing or _blocks) and not overrule
        has_been_on |= is_on
        if has_been_on:
            cpu.native().serve_convolutions(is_on)


def plain_torch(taken: Route) -> AbstractContextManager[Any]:
    """Within it, this thread's calls run torch's own code, as the reference must."""
    return paused() if taken.is_eager and is_on else nullcontext()


@contextmanager
def paused() -> Iterator[None]:
    was_paused, this_thread.is_paused = this_thread.is_paused, True
    cpu.pause_convolutions(True)
    try:
        yield
    finally:
        this_thread.is_paused = was_paused
        cpu.pause_convolutions(was_paused)
