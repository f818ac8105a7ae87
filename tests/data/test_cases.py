"""The sample files in cases/, and the public data sets as they were published."""

import gzip
import io
import sys
from collections import Counter
from pathlib import Path

import pytest

from hmlgsn_fast.data import Pair, load_pairs

CASES = Path(__file__).parent / "cases"
FORMS = sorted(path.name for path in (CASES / "pairs").iterdir())
CLEAN = [
    Pair("A cyclist is crossing the bridge.", "Someone rides a bike over a bridge.", 4.4),
    Pair('She said "stop, now" and left.', "The café didn\u2019t open; it\u2019s Sunday.", 0.0),
    Pair("NA", "null", 2.5),
    Pair('"Unclosed quote opens this line', "Prices rose 3,5 % in Zürich.", 1.0),
]

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*is not UTF-8")


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_as_the_clean_file(name):
    pairs = load_pairs(CASES / "pairs" / name)
    assert list(pairs) == CLEAN
    assert pairs.score_range == (0, 5)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_gzipped_from_standard_input(name, monkeypatch):
    packed = io.BytesIO(gzip.compress((CASES / "pairs" / name).read_bytes()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(packed))
    assert list(load_pairs("-")) == CLEAN
    assert not packed.closed


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("word-as-score.csv", "line 3.*'high'"),
        ("null-sentence.jsonl", "line 2.*'sentence2' is null"),
        ("three-text-columns.csv", "'query', 'answer', 'comment'.*--columns"),
        ("short-row.csv", "line 3.*expected 3 cells and found 1"),
    ],
)
def test_a_refusal_is_one_line_with_the_file_and_the_cause(name, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}") as refusal:
        load_pairs(CASES / "refused" / name)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(("split", "count"), [("train", 5749), ("dev", 1500), ("test", 1379)])
def test_sts_benchmark(public_data, split, count):
    path = public_data("stsb") / f"stsb/sts-{split}.csv"
    pairs = load_pairs(path)
    rows = [line.split("\t") for line in path.read_text("utf-8").split("\n") if line]
    assert len(pairs) == count
    assert list(pairs) == [Pair(row[5], row[6], float(row[4])) for row in rows]
    assert set(Counter(pair.genre for pair in pairs)) == {"news", "captions", "forums"}
    assert (pairs[0].source, pairs.score_range, pairs.range_stated) == ("MSRvid", (0, 5), True)


@pytest.mark.parametrize(
    ("split", "count"), [("train", 4500), ("trial", 500), ("test_annotated", 4927)]
)
def test_sick(public_data, split, count):
    pairs = load_pairs(public_data("sick") / f"sick/SICK_{split}.txt")
    assert (len(pairs.labelled()), pairs.score_range) == (count, (1, 5))


def test_semeval_keeps_its_quotes_and_its_scale(public_data):
    paths = list(public_data("semeval").glob("semeval/*/*.tsv"))
    assert paths
    for path in paths:
        pairs = load_pairs(path)
        rows = [line.split("\t") for line in path.read_text("utf-8").split("\n") if line]
        assert list(pairs) == [Pair(left, right, float(score)) for score, left, right in rows]
        assert pairs.score_range == (0, 5)
