"""A row of results, as each of the writers of tables takes it."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

Record = Mapping[str, Any]


def cells_of(header: Sequence[str], records: Iterable[Record]) -> Iterator[list[Any]]:
    """Each record's cells, in the header's order."""
    columns = set(header)
    for number, record in enumerate(records, start=1):
        if not record.keys() <= columns:
            raise ValueError(
                f"row {number} has a column {min(record.keys() - columns)!r} that the first "
                "rows lack, so the header has no place for it; use --format jsonl"
            )
        yield [*map(record.get, header)]


def as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return repr(cell)
    if isinstance(cell, int | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None else str(cell)  # Parquet has decimals too
