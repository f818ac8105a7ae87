"""A stream that can be read again, without holding it in memory."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Generic, TypeVar

Item = TypeVar("Item")

# More than this goes to a private temporary file.
MEMORY_BYTES = 16 << 20


class Spool(Generic[Item]):
    """Yields its items each time that it is iterated over, by one reader at a time."""

    def __init__(self, file: IO[bytes], items: Iterable[Item]) -> None:
        self._file, self._count = file, 0
        for item in items:
            pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
            self._count += 1

    def __iter__(self) -> Iterator[Item]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))


@contextmanager
def spooled(items: Iterable[Item]) -> Iterator[Iterable[Item]]:
    with tempfile.SpooledTemporaryFile(MEMORY_BYTES) as file:
        yield Spool(file, items)
