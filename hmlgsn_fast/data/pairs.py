"""Sentence pairs and the scale of their labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import overload

ScoreRange = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Pair:
    """Two texts, and their label on the file's own scale, or None if they have none."""

    left: str
    right: str
    score: float | None = None
    genre: str | None = field(default=None, compare=False)
    source: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Triplet(Pair):
    """An anchor on the left, a text that matches it on the right, and one that does not."""

    negative: str = ""


class Pairs(Sequence[Pair]):
    """What `load_pairs` returns.

    Attributes:
        score_range: the lowest and the highest label of the scale.
        range_stated: False if that scale was picked to fit the labels.
        name: where the pairs came from.
    """

    _unread: Sequence[str] = ()  # columns, not read as labels, that may say pairs do not match

    def __init__(
        self,
        items: Iterable[Pair],
        score_range: ScoreRange,
        name: str = "pairs",
        range_stated: bool = True,
    ) -> None:
        self._items = list(items)
        self.score_range = score_range
        self.name = name
        self.range_stated = range_stated

    def labelled(self) -> "Pairs":
        """Return the pairs that have a score."""
        return self._like(pair for pair in self if pair.score is not None)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._items)

    @overload
    def __getitem__(self, index: int) -> Pair: ...

    @overload
    def __getitem__(self, index: slice) -> "Pairs": ...

    def __getitem__(self, index: int | slice) -> "Pair | Pairs":
        return self._like(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pairs):
            return NotImplemented
        return self._items == other._items and self.score_range == other.score_range

    def __repr__(self) -> str:
        low, high = self.score_range
        return f"Pairs({self.name!r}, {len(self):,} pairs, scores {low:g} to {high:g})"

    def _like(self, items: Iterable[Pair]) -> "Pairs":
        return Pairs(items, self.score_range, self.name, self.range_stated)
