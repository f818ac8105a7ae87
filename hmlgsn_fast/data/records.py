"""Rows that are already values: parsed JSON, lists, data frames and Hugging Face datasets."""

import dataclasses
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from hmlgsn_fast.data.columns import find_layout, is_header
from hmlgsn_fast.data.options import Options
from hmlgsn_fast.data.pairs import Pair
from hmlgsn_fast.data.rows import Record, Table, check_width, first_rows

Numbered = Iterator[tuple[int, Any]]


def read_records(values: Numbered, options: Options, location: str) -> Table:
    """Read rows that are mappings or sequences. `location` formats row numbers."""
    records = _as_records(values, options, location)
    sample = first_rows(records, lambda record: record[1].values())
    keys = list(dict.fromkeys(key for _, cells in sample for key in cells))
    if not sample:
        keys = list(options.columns or ("left", "right", "score"))
    check_width(len(keys), options.min_width)
    rows = [[cells.get(key) for key in keys] for _, cells in sample]
    columns = options.columns or _positional_columns(keys, rows)
    layout = find_layout(keys, rows, columns, of_pairs=options.of_pairs)
    return dataclasses.replace(layout, names=keys), chain(sample, records)


def rows_of_object(source: Any) -> Numbered:
    """Number the rows of a Python object. pandas and datasets are recognised, not imported."""
    if hasattr(source, "itertuples"):
        cells = source.astype(object).where(source.notna(), float("nan"))
        names = [f"column{n + 1}" if isinstance(n, int) else n for n in source.columns]
        if len(set(names)) < len(names):
            raise ValueError("the data frame has two columns of the same name")
        rows = cells.itertuples(index=False, name=None)
        return enumerate(dict(zip(names, row, strict=True)) for row in rows)
    if isinstance(source, Mapping):
        if any(hasattr(split, "column_names") for split in source.values()):
            raise TypeError(f"expected one split of the dataset, out of {list(source)}")
        return enumerate(_rows_of_columns(source))
    if isinstance(source, bytes) or not isinstance(source, Iterable) or hasattr(source, "read"):
        raise TypeError(
            f"the source is of type {type(source).__name__}; expected a path, a list of pairs, a "
            "data frame or a dataset"
        )
    return enumerate(source)


def rows_of_json(values: Numbered) -> Numbered:
    """Unwrap a file that is one object: `{"data": [rows]}`, or columns as pandas writes them."""
    head = list(islice(values, 2))
    if len(head) != 1 or not isinstance(whole := head[0][1], dict):
        return chain(head, values)
    nested = [value for value in whole.values() if isinstance(value, list | dict)]
    tables = [v for v in nested if isinstance(v, list) and v and isinstance(v[0], list | dict)]
    names = whole.get("columns")
    rows: Iterable[Any] = [whole]
    if len(tables) == 1 and not is_header(list(whole), None):
        rows = [names, *tables[0]] if isinstance(names, list) else tables[0]
    elif nested and len(nested) == len(whole):
        rows = _rows_of_columns(whole)
    return ((head[0][0], row) for row in rows)


def _rows_of_columns(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    values = list(columns.values())
    if values and all(isinstance(column, Mapping) for column in values):
        if is_header(list(values[0]), None):  # rows under their ids, not columns under their names
            return iter(values)
        check_width(len(columns))
        ids = dict.fromkeys(chain.from_iterable(values))
        return ({name: column.get(id_) for name, column in columns.items()} for id_ in ids)
    is_column = [hasattr(c, "__len__") and not isinstance(c, str | Mapping) for c in values]
    if not all(is_column) or len(set(map(len, values))) != 1:
        raise ValueError("expected each name to hold a list, and all lists to be of one length")
    return (dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True))


def _as_records(values: Numbered, options: Options, location: str) -> Iterator[Record]:
    names: list[str] = []
    for count, (number, value) in enumerate(values):
        if isinstance(value, Pair):
            fields = dataclasses.fields(value)
            yield number, {field.name: getattr(value, field.name) for field in fields}
        elif isinstance(value, Mapping) or hasattr(value, "_asdict"):
            cells = value if isinstance(value, Mapping) else value._asdict()
            yield number, {str(key): cell for key, cell in cells.items()}
        elif isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise ValueError(
                f"{location.format(number)} is {reprlib.repr(value)}; expected two texts and, if "
                "labelled, a score"
            )
        else:
            row = list(value)
            if count == 0 and _is_header_row(row, options):
                names = list(map(str, row))
                continue
            names += _default_names(len(names), len(row))
            yield number, dict(zip(names, row, strict=False))


def _is_header_row(row: list[Any], options: Options) -> bool:
    if options.header is not None:
        return options.header
    return len(row) > 2 and all(isinstance(c, str) for c in row) and is_header(row, options.columns)


def _default_names(start: int, stop: int) -> list[str]:
    return [f"column{index + 1}" for index in range(start, stop)]


def _positional_columns(keys: list[str], rows: list[list[Any]]) -> list[str] | None:
    """Take short tuples as left, right and score, unless they clearly start with the score."""
    if keys != _default_names(0, len(keys)) or len(keys) > 3:
        return None
    if len(keys) == 3 and all(not isinstance(r[0], str) and isinstance(r[2], str) for r in rows):
        return [*keys[1:], keys[0]]
    return keys
