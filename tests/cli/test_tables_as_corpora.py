import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hmlgsn_fast import SentenceSimilarity
from tests.models import CORPUS, tiny_parts

MODEL = ("--model", "model")
TEXTS = ["a dog", "the train", "a dog"]


@pytest.fixture(autouse=True)
def table(model):
    Path("t.csv").write_text("id,Question,rank\n007,a dog,=1+1\n\n008,the train,b\n009,a dog,c\n")


def records(result):
    assert result.status == 0, result.err
    return list(map(json.loads, result.out.splitlines()))


def test_search_carries_the_other_columns_and_reuses_saved_vectors(hmlgsn):
    search = ("search", "the train", "--corpus", "t.csv", "--column", "question", "-k", 1, *MODEL)
    assert hmlgsn(*search).out.splitlines() == [
        "query,rank_2,similarity,line,text,id,rank",
        "the train,1,1.0,4,the train,008,b",
    ]
    hmlgsn("encode", "-i", "t.csv", "--column", "Question", "-o", "t.npy", *MODEL)
    assert hmlgsn(*search, "--vectors", "t.npy") == hmlgsn(*search)


def test_search_carries_the_columns_of_both_tables(hmlgsn):
    Path("q.csv").write_text("id;name;2;rank\n01;the train;x;y\n")
    Path("t.csv").write_text("id,question,query_rank\n007,a dog,a\n008,the train,b\n")
    search = ("search", "-i", "q.csv", "--corpus", "t.csv", "--column", "question", "-k", 1, *MODEL)
    assert hmlgsn(*search, "--input-column", "name").out.splitlines() == [
        "query,query_id,query_2,query_rank_2,rank,similarity,line,text,id,query_rank",
        "the train,01,x,y,1,1.0,3,the train,008,b",
    ]
    assert "give --input-column" in hmlgsn(*search).err


def test_a_query_with_no_hit_keeps_its_row(hmlgsn):
    Path("q.csv").write_text("id,name\nA,a dog\nB,\nC,the onion\n")
    Path("t.csv").write_text("sku,name\n7,\n8,a dog\n9,the train\n")
    tables = ("-i", "q.csv", "--input-column", "name", "--corpus", "t.csv", "--column", "name")
    assert hmlgsn("search", *tables, "--min-score", 0.99, *MODEL).out.splitlines()[1:] == [
        "a dog,A,1,1.0,3,a dog,8",
        ",B,,,,,",
        "the onion,C,,,,,",
    ]
    rows = records(hmlgsn("search", *tables, "--format", "jsonl", *MODEL))
    assert [row["query_id"] for row in rows] == list("AABCC")
    assert {row["sku"] for row in rows} == {"8", "9", None}
    assert hmlgsn("search", *tables, "--min-score", 90, *MODEL).status == 2


def test_encode_carries_the_other_columns(hmlgsn, model):
    rows = records(hmlgsn("encode", "-i", "t.csv", "--column", "question", *MODEL))
    assert [(row["id"], row["text"]) for row in rows] == list(
        zip(["007", "008", "009"], TEXTS, strict=True)
    )
    np.testing.assert_array_equal([row["vector"] for row in rows], model.encode(TEXTS))


@pytest.mark.parametrize(
    "command", [("search", "a dog", "--corpus"), ("encode", "-i"), ("dedupe",)]
)
def test_a_table_read_as_lines_is_warned_of_or_refused(hmlgsn, command):
    assert "give --column" in hmlgsn(*command, "t.csv", *MODEL).err
    assert "--column" not in hmlgsn(*command, "corpus.txt", *MODEL).err
    pd.read_csv("t.csv").to_parquet("t.parquet")
    status, _, err = hmlgsn(*command, "t.parquet", *MODEL)
    assert (status, "needs --column" in err) == (2, True)


@pytest.mark.parametrize(("metric", "status"), [("cosine", 0), ("manhattan", 2)])
def test_normalised_vectors_are_searched_only_by_cosine(hmlgsn, metric, status):
    SentenceSimilarity(tiny_parts(metric=metric)).save("model")
    hmlgsn("encode", "-i", "corpus.txt", "--normalize", "-o", "c.npy", *MODEL)
    np.testing.assert_allclose(np.linalg.norm(np.load("c.npy"), axis=1), 1, atol=1e-6)
    search = ("search", "a dog", "--corpus", "corpus.txt", "--vectors", "c.npy", *MODEL)
    assert hmlgsn(*search).status == status


def test_dedupe_writes_every_row_or_only_those_kept(hmlgsn):
    dedupe = ("dedupe", "t.csv", "--column", "question", *MODEL)
    assert hmlgsn(*dedupe).out.splitlines() == [
        "id,Question,rank,group,kept,similarity,kept_line,kept_text",
        "007,a dog,'=1+1,1,true,1.0,2,a dog",
        "008,the train,b,2,true,1.0,4,the train",
        "009,a dog,c,1,false,1.0,2,a dog",
    ]
    assert hmlgsn(*dedupe, "--drop").out == "id,Question,rank\n007,a dog,'=1+1\n008,the train,b\n"
    assert hmlgsn(*dedupe, "-o", "t.csv").status == 2


def test_the_rows_kept_and_those_dropped_make_up_the_input(hmlgsn):
    hmlgsn("dedupe", "t.csv", "--column", "question", "--drop", "--dropped", "gone.csv")
    assert Path("gone.csv").read_text() == "id,Question,rank\n009,a dog,c\n"
    kept = hmlgsn("dedupe", "-", "--drop", "--dropped", "gone.txt", stdin="Size S\nSize M\nsize s.")
    assert (kept.out, Path("gone.txt").read_text()) == ("Size S\nSize M\n", "size s.\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--dropped", "gone.txt"), "give both"),
        (("--drop", "--dropped", "corpus.txt"), "also an input"),
        (("--drop", "--dropped", "a.txt", "-o", "./a.txt"), "are one file"),
        (("--drop", "--dropped", "-"), "are one file"),
        (("--drop", "--dropped", "absent/gone.txt"), "absent/gone.txt"),
        (("--any-numbers",), "needs --threshold"),
    ],
)
def test_dedupe_refuses_before_it_writes(hmlgsn, flags, message):
    status, out, err = hmlgsn("dedupe", "corpus.txt", *flags)
    assert (status, out, message in err) == (2, "", True)


def test_dedupe_keeps_other_numbers_and_blank_rows(hmlgsn):
    dedupe = ("dedupe", "-", "--drop", "--threshold", 0.01, *MODEL)
    text = "a dog hf10\n\na dog hf100\n\n"
    assert hmlgsn(*dedupe, stdin=text).out == text
    assert hmlgsn(*dedupe, "--any-numbers", stdin=text).out == "a dog hf10\n\n\n"


def test_dedupe_scores_each_row_against_the_row_kept(hmlgsn, model):
    rows = records(hmlgsn("dedupe", "corpus.txt", "--threshold", 0.3, "--format", "jsonl", *MODEL))
    kept = {row["group"]: row["text"] for row in rows if row["kept"]}
    assert 1 < len(kept) < len(CORPUS)
    expected = model.score(CORPUS, [kept[row["group"]] for row in rows])
    np.testing.assert_allclose([row["similarity"] for row in rows], expected, atol=1e-5)


def test_lines_stay_lines_and_parquets_values_stay_readable(hmlgsn):
    text = 'a dog, "the" cat\nthe train\n'
    assert hmlgsn("dedupe", "-i", "-", "--drop", *MODEL, stdin=text * 2).out == text
    day = datetime.date(2024, 2, 1)
    pd.DataFrame({"q": ["a dog"], "day": [day], "cost": [np.nan]}).to_parquet("t.parquet")
    dedupe = ("dedupe", "t.parquet", "--column", "q", "--drop", *MODEL)
    assert hmlgsn(*dedupe).out == "q,day,cost\na dog,2024-02-01,\n"
    [row] = records(hmlgsn(*dedupe, "--format", "jsonl"))
    assert row == {"q": "a dog", "day": "2024-02-01", "cost": None}
