import csv
import gzip
import io
import json
import sys
from pathlib import Path

import pytest

from hmlgsn_fast import load_pairs
from hmlgsn_fast._support import chunks

SCORE = ("score", "--model", "model")


def read_csv(text, **dialect):
    return list(csv.DictReader(io.StringIO(text, newline=""), **dialect))


def write_pairs(lefts, **columns):
    records = [{"sentence1": left, "sentence2": "a man", **columns} for left in lefts]
    Path("in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def test_two_sentences_give_one_number(hmlgsn, model):
    status, out, err = hmlgsn("score", "a man", "--model", "model", "a dog")
    assert (status, err) == (0, "")
    assert float(out) == pytest.approx(model.score("a man", "a dog")[0], rel=1e-5)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", read_csv),
        ("out.csv.gz", read_csv),
        ("out.tsv", lambda text: read_csv(text, delimiter="\t")),
        ("out.json", json.loads),
        ("out.jsonl", lambda text: list(map(json.loads, text.splitlines()))),
    ],
)
def test_every_row_is_written_in_order_with_its_columns(hmlgsn, model, monkeypatch, name, read):
    monkeypatch.setattr(chunks, "MAX_ITEMS", 5)
    assert hmlgsn(*SCORE, "-i", "pairs.csv", "-o", name)[:2] == (0, "")
    data = Path(name).read_bytes()
    rows = read((gzip.decompress(data) if name.endswith(".gz") else data).decode())
    scores = [float(row.pop("similarity")) for row in rows]
    assert rows == read_csv(Path("pairs.csv").read_text())
    expected = model.score([row["sentence1"] for row in rows], [row["sentence2"] for row in rows])
    assert scores == pytest.approx(expected, rel=1e-4)
    assert list(load_pairs(name, columns="sentence1,sentence2,score")) == list(
        load_pairs("pairs.csv")
    )


def test_unlabelled_rows_and_a_column_named_similarity_are_kept(hmlgsn, model):
    table = "id,sentence1,sentence2,similarity\n007,NA,a man,\n8,a dog,a dog,4\n"
    rows = read_csv(hmlgsn(*SCORE, "-i", "-", stdin=table).out)
    assert [(row["id"], row["sentence1"], row["similarity"]) for row in rows] == [
        ("007", "NA", ""),
        ("8", "a dog", "4"),
    ]
    assert rows[1]["similarity_2"] == "1.0"


def test_json_values_keep_their_types(hmlgsn, model):
    write_pairs(["half a pair \ud83d"], id=7, tags=["é", None])
    assert hmlgsn(*SCORE, "-i", "in.jsonl", "-o", "out.jsonl").status == 0
    record = json.loads(Path("out.jsonl").read_text("utf-8"))
    del record["similarity"]
    assert record == json.loads(Path("in.jsonl").read_text())


@pytest.mark.parametrize(("key", "kind"), [("late", "csv"), ("similarity", "jsonl")])
def test_a_late_key_is_never_dropped_in_silence(hmlgsn, model, key, kind):
    write_pairs(["a dog"] * 1500)
    with open("in.jsonl", "a") as file:
        file.write(json.dumps({"sentence1": "a", "sentence2": "a", key: 1}))
    status, _, err = hmlgsn(*SCORE, "-i", "in.jsonl", "-o", f"out.{kind}")
    assert status == 2
    assert repr(key) in err
    assert "1501" in err


def test_formulas_are_escaped_unless_exact_cells_are_asked_for(hmlgsn, model):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1", "\r=1", " =1", "-A1", "-1+1%"]
    formulas += ["-5 apples", "+1-555-0100", "--1", "-1,2+cmd|' /C calc'!A0"]
    harmless = ["-1.5", "+3", "-2,5", "-1e-3", "a=b", "one\rtwo", 'say "hi"\n', ""]
    harmless += ["-5%", "-1,234.50", "-1.234,50 \u20ac", "-$5", "+1 000", "-", "--", "'=1", "\ta"]
    write_pairs(formulas + harmless, **{"=name": 1})

    def written(*flags):
        hmlgsn(*SCORE, "-i", "in.jsonl", "-o", "out.csv", *flags)
        rows = read_csv(Path("out.csv").read_bytes().decode())
        return list(rows[0])[2], [row["sentence1"] for row in rows]

    assert written() == ("'=name", ["'" + cell for cell in formulas] + harmless)
    assert written("--no-escape") == ("=name", formulas + harmless)


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_control_characters_do_not_reach_a_terminal(hmlgsn, model, monkeypatch, kind):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_pairs(["\x1b[31m red \x9b \u202e"])
    out = hmlgsn(*SCORE, "-i", "in.jsonl", "--format", kind).out
    assert "[31m red" in out
    assert out.replace("\n", "").isprintable()


def test_a_bad_row_late_in_the_file_leaves_the_old_output(hmlgsn, model):
    Path("in.csv").write_text("sentence1,sentence2,score\n" + "a,a,1\n" * 5000 + "a,a,high\n")
    Path("out.csv").write_text("old")
    before = set(Path().iterdir())
    status, _, err = hmlgsn(*SCORE, "-i", "in.csv", "-o", "out.csv")
    assert status == 2
    assert "line 5002" in err
    assert Path("out.csv").read_text() == "old"
    assert set(Path().iterdir()) == before


def test_long_texts_make_short_chunks():
    texts = ["x" * (chunks.MAX_CHARACTERS // 2)] * 5
    assert list(map(len, chunks.chunked(texts, len))) == [2, 2, 1]
