"""Input past a limit is refused before the rest is read, and the docs state today's limits."""

import csv
import io
import itertools
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hmlgsn_fast._support.decoding import MAX_ROW_CHARACTERS
from hmlgsn_fast.data import load_pairs, open_pairs, open_texts
from hmlgsn_fast.data.rows import MAX_COLUMNS, SAMPLE_ROWS
from hmlgsn_fast.data.schema import MAX_TITLE_ROWS
from hmlgsn_fast.text.cuts import MAX_TEXT_CHARACTERS
from hmlgsn_fast.text.normalize import MAX_MARKS
from hmlgsn_fast.text.vectors import load_vectors
from hmlgsn_fast.text.vectors.subwords import MAX_NGRAM
from hmlgsn_fast.text.vectors.table_builder import MAX_DIM, MAX_WORD_BYTES
from hmlgsn_fast.text.vectors.text_format import MAX_LINE_BYTES
from hmlgsn_fast.text.vectors.vocabulary import MAX_WORDS
from hmlgsn_fast.training.unlabelled import MAX_TEXTS


class Endless(io.RawIOBase):
    """A start, then one filler for as long as a reader could rightly want it."""

    def __init__(self, start, filler):
        block = filler * (1 + 4096 // len(filler))
        self.blocks = itertools.chain(
            [start + filler], [block] * (3 * MAX_ROW_CHARACTERS // len(block))
        )
        self.pending = io.BytesIO()

    def readable(self):
        return True

    def readinto(self, buffer):
        while not (count := self.pending.readinto(buffer)):
            self.pending = io.BytesIO(next(self.blocks, None) or pytest.fail("read too far"))
        return count


def read_texts(path):
    with open_texts(path) as texts:
        return list(texts)


@pytest.mark.parametrize(
    ("reader", "start", "filler", "message"),
    [
        (load_pairs, b"a,", b"b", "line 1 is over"),
        (load_pairs, b'"a","b"\n' * 2000 + b'"c', b"d" * 999 + b"\n", "line 2001: the row is over"),
        (load_pairs, b'{"text1": "', b"a", "JSON value is over"),
        (load_pairs, b"", b"a," * MAX_COLUMNS + b"a\n", "2 to 4,096 columns"),
        (read_texts, b"a\n", b"b", "line 2 is over"),
        (load_vectors, b"a", b" 1", "line 1 is over"),
        (load_vectors, b"1 2\n\1", b"a", "a word is over"),
        (load_vectors, b"", b"a" * (MAX_WORD_BYTES + 1) + b" 1\n", "bytes long"),
    ],
    ids=range(8),
)
def test_endless_input_is_refused(monkeypatch, reader, start, filler, message):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Endless(start, filler))))
    with pytest.raises(ValueError, match=message):
        reader("-")


def test_a_cell_may_be_longer_than_the_csv_module_allows_by_default(read):
    text = "a, " * 100_000
    assert read(f'text1,text2\n"{text}",b\n') == [(text, "b", None)]


def test_a_quoted_cell_may_fill_the_longest_row(read):
    text = "a" * (MAX_ROW_CHARACTERS - len('"",b\n'))
    assert read(f'"{text}",b\n', quoting="double") == [(text, "b", None)]


@pytest.fixture
def long_cells(saved):
    """A file with long cells past its sample, while the process's own limit is low."""
    texts = ["a, b"] * 2 * SAMPLE_ROWS + [f"{n}, " * 50_000 for n in range(8)]
    before = csv.field_size_limit(100)
    yield saved("text1,text2\n" + "".join(f'"{text}",b\n' for text in texts)), texts
    csv.field_size_limit(before)


def test_interleaved_readers_leave_the_csv_limit_alone(long_cells):
    path, texts = long_cells
    with open_pairs(path) as first, open_pairs(path) as second:
        for one, other, text in zip(first, second, texts, strict=True):
            assert (one.pair.left, other.pair.left, csv.field_size_limit()) == (text, text, 100)


def test_readers_in_threads_leave_the_csv_limit_alone(long_cells):
    path, texts = long_cells
    with ThreadPoolExecutor(4) as pool:
        for pairs in pool.map(load_pairs, [path] * 4):
            assert [pair.left for pair in pairs] == texts
    assert csv.field_size_limit() == 100


@pytest.mark.parametrize(
    ("what", "limit"),
    [
        ("one text", MAX_TEXT_CHARACTERS),
        ("one line, row or JSON value", MAX_ROW_CHARACTERS),
        ("combining marks in a row", MAX_MARKS),
        ("unlabelled texts", MAX_TEXTS),
        ("columns", MAX_COLUMNS),
        ("title rows above a header", MAX_TITLE_ROWS),
        ("rows that decide the delimiter and the columns", SAMPLE_ROWS),
        ("words", MAX_WORDS),
        ("dimensions", MAX_DIM),
        ("one word", MAX_WORD_BYTES),
        ("one line of a text file", MAX_LINE_BYTES),
        ("a fastText n-gram", MAX_NGRAM),
    ],
)
def test_the_docs_state_the_limit(what, limit):
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text("utf-8")
    assert re.search(rf"^\| {what} \| [a-z ]*{limit:,} ", page, re.MULTILINE)
