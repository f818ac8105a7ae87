"""Streams, a bounded piece at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

MAX_ITEMS = 4096
MAX_CHARACTERS = 1 << 20


def chunked(
    items: Iterable[Item], characters: Callable[[Item], int], most: int = MAX_CHARACTERS
) -> Iterator[list[Item]]:
    """Runs of `items` that end at MAX_ITEMS, or sooner where their texts are long."""
    chunk: list[Item] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += characters(item)
        if len(chunk) == MAX_ITEMS or size >= most:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
