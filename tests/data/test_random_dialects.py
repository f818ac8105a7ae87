"""Seeded tables in random dialects read back equal, and damaged copies fail cleanly."""

import csv
import gzip
import io
import json
from random import Random

import pytest

from tests.data.damage import damaged

WORDS = [
    *("a", "dog", "rains.", "NA", "null", "1984", "3,5", "café", "didn\u2019t", "it's", "=1+1"),
    *('"', '"so"', 'a 5"', ",", ";", "|", "\\", "#", "[1]", "{", "score", "'tis"),
]
HEADERS = [
    ("sentence1", "sentence2", "score"),
    ("Sentence A", "SENTENCE_B", "Similarity"),
    ("left", "right", "label"),
    ("premise", "hypothesis", "gold score"),
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def random_triples(random, words):
    def text():
        return " ".join(
            random.sample([*random.choices(words, k=3), "too"], 4)[: random.randint(2, 4)]
        )

    scores = [None, 0, 1, 2.25, 4.4, 5]
    rest = [(text(), text(), random.choice(scores)) for _ in range(random.randint(1, 12))]
    return [(text(), text(), 3.5), *rest]


def random_table(random):
    is_quoted = random.random() < 0.75
    delimiter = random.choice(",;\t|") if is_quoted else "\t"
    triples = random_triples(random, [*WORDS, "x\ny", "x\r\ny", "x\ty"] if is_quoted else WORDS)
    point = random.choice(".,")
    rows = [[a, b, "" if s is None else str(s).replace(".", point)] for a, b, s in triples]
    if random.random() < 0.75:
        rows = [[*random.choice(HEADERS), "id", "note"], *([*row, "7", "ok"] for row in rows)]
        order = random.sample(range(5), 5)
        rows = [[row[place] for place in order] for row in rows]
        rows[:0] = random.choice([[], [["Rated in March"]], [["Ratings", "", "", "", ""], []]])
    elif random.random() < 0.5:
        rows = [[score, left, right] for left, right, score in rows]
    for _ in range(random.randint(0, 2)):
        rows.insert(random.randint(0, len(rows)), random.choice([[], [""] * len(rows[-1])]))

    end = random.choice(["\n", "\r\n", "\r"])
    if not is_quoted:
        return triples, end.join(map(delimiter.join, rows))
    quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    lines = []
    for row in rows:
        csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n"))
    return triples, end.join(lines) + random.choice(["", end])


def random_json(random):
    triples = random_triples(random, [*WORDS, "\n", "\t"])
    names = random.choice(HEADERS)
    rows = random.choice([triples, [dict(zip(names, row, strict=True)) for row in triples]])
    ascii_only = random.random() < 0.5
    if random.random() < 0.5:
        return triples, json.dumps(rows, ensure_ascii=ascii_only, indent=random.choice([None, 2]))
    return triples, "\n".join(json.dumps(row, ensure_ascii=ascii_only) for row in rows)


def random_file(random, render):
    triples, text = render(random)
    data = text.encode(random.choice(ENCODINGS))
    return triples, gzip.compress(data, mtime=0) if random.random() < 0.2 else data


@pytest.mark.filterwarnings("error", "ignore:.*is not UTF-8")
@pytest.mark.parametrize(("render", "count"), [(random_table, 1500), (random_json, 300)])
def test_random_dialects_read_back_equal(read, render, count):
    for seed in range(count):
        triples, data = random_file(Random(seed), render)
        assert read(data) == triples, f"seed {seed}"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("render", [random_table, random_json])
def test_damage_is_a_value_error_on_one_line_or_goes_unnoticed(read, render):
    messages = []
    for seed in range(1000):
        random = Random(seed)
        try:
            read(damaged(random_file(random, render)[1], random))
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 300
    assert all("input: " in message and message.isprintable() for message in messages)
