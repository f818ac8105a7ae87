"""Vectors as text, a word and its numbers on each line: fastText `.vec`, word2vec and GloVe."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast.text.vectors.table_builder import BLOCK_BYTES, Block, check_header, excerpt

MAX_LINE_BYTES = 1 << 22

Line = tuple[int, bytes]


def header_of(line: bytes) -> tuple[int, int] | None:
    """Return the words and the width that a first line claims, if it is a header."""
    fields = line.split()
    if len(fields) == 2 and all(f.removeprefix(b"-").isdigit() and len(f) < 100 for f in fields):
        return int(fields[0]), int(fields[1])
    return None


def numbers_in(line: bytes) -> int:
    """Count the numbers that end a line, leaving one field to be the word."""
    fields = line.split()[1:]
    return next((i for i, field in enumerate(fields[::-1]) if not _is_number(field)), len(fields))


def read_text(lines: Iterable[bytes]) -> Iterator[Block]:
    blocks = _blocks(lines)
    first = next(blocks, [])
    if not first:
        return
    header = header_of(first[0][1])
    if header is None:
        # The commonest count, since a word such as "route 66" seems to bring a number of its own.
        counts = Counter(numbers_in(line) for _, line in first[:100])
        promised, dim = None, min(counts, key=lambda count: (-counts[count], count))
        if dim == 0:
            raise ValueError(
                f"it starts with {excerpt(first[0][1])}, which is not a word and its numbers; "
                "expected fastText, word2vec or GloVe vectors"
            )
    else:
        (promised, dim), first = header, first[1:]
    check_header(1 if promised is None else promised, dim)

    found = 0
    for block in filter(None, chain([first], blocks)):
        yield _parse(block, dim)
        found += len(block)
    if promised not in (None, found):
        raise ValueError(f"{promised:,} rows promised, {found:,} found")


def _blocks(lines: Iterable[bytes]) -> Iterator[list[Line]]:
    """Yield the lines that are not blank, with their numbers, a few megabytes at a time."""
    block: list[Line] = []
    size = 0
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_BYTES:
            raise ValueError(f"line {number:,} is over {MAX_LINE_BYTES:,} bytes long")
        if not line.isspace():
            block.append((number, line.rstrip()))
            size += len(line)
        if size >= BLOCK_BYTES:
            yield block
            block, size = [], 0
    if block:
        yield block


def _parse(block: Sequence[Line], dim: int) -> Block:
    words, numbers = [], []
    for number, line in block:
        word, _, rest = line.partition(b" ")
        if rest.count(b" ") != dim - 1 or not rest or b"\t" in line or b"  " in line:
            word, rest = _split_from_right(number, line, dim)
        words.append(word)
        numbers.append(rest.replace(b",", b"."))
    try:
        rows = np.loadtxt(numbers, np.float32, comments=None, delimiter=" ", ndmin=2)
    except ValueError:
        rows = np.stack(
            [_parse_slowly(n, text) for (n, _), text in zip(block, numbers, strict=True)]
        )
    return words, rows


def _split_from_right(number: int, line: bytes, dim: int) -> tuple[bytes, bytes]:
    """Split a line whose word holds spaces, or whose fields are not one space apart."""
    fields = line.rsplit(None, dim)
    if len(fields) == dim and line[:1].isspace():  # the word is itself a space
        return line[:1], b" ".join(fields)
    if len(fields) <= dim:
        raise ValueError(
            f"line {number:,} has {len(fields) - 1} numbers; expected {dim}. Is the file cut short?"
        )
    word = fields[0].lstrip()
    last = word.split()[-1]
    if last != word and b"." in last and _is_number(last):
        raise ValueError(f"line {number:,} has {numbers_in(line)} numbers; expected {dim}")
    return word, b" ".join(fields[1:])


def _parse_slowly(number: int, text: bytes) -> NDArray[np.float32]:
    """Parse one line of a block that NumPy refused, so that the error can name the line."""
    fields = text.split(b" ")
    for field in fields:
        if not _is_number(field):
            raise ValueError(f"line {number:,} has {excerpt(field)} where a number should be")
    with np.errstate(over="ignore"):  # the builder refuses the infinity
        return np.array(list(map(float, fields)), np.float32)


def _is_number(field: bytes) -> bool:
    try:
        float(field.replace(b",", b"."))
    except ValueError:
        return False
    return True
