"""A repeated --column joins the columns."""

import json
from pathlib import Path

import numpy as np

MODEL = ("--model", "model")
BOTH = ("--column", "name", "--column", "city")
PEOPLE = "name,city\nAnna,Leeds\nBob,Leeds\nLeeds,\n,Leeds\n"


def test_dedupe_compares_every_column(hmlgsn, model):
    assert hmlgsn("dedupe", "-", *BOTH, "--drop", stdin=PEOPLE + "bob,leeds\n").out == PEOPLE


def test_encode_reads_them_as_one_text_and_keeps_each(hmlgsn, model):
    row = json.loads(hmlgsn("encode", "-i", "-", *BOTH, *MODEL, stdin=PEOPLE).out.split("\n")[0])
    assert (row["name"], row["city"], row["text"]) == ("Anna", "Leeds", "Anna Leeds")
    np.testing.assert_allclose(row["vector"], model.encode(["Anna Leeds"])[0], atol=1e-6)


def test_search_joins_those_of_the_queries_and_of_the_corpus(hmlgsn, model):
    Path("q.csv").write_text("a,b\nthe,train\n")
    Path("c.csv").write_text("name,city\na,dog\nthe,train\n")
    queries = ("-i", "q.csv", "--input-column", "a", "--input-column", "b")
    found = hmlgsn("search", *queries, "--corpus", "c.csv", *BOTH, "-k", 1, *MODEL)
    assert found.out.splitlines() == [
        "query,query_a,query_b,rank,similarity,line,text,name,city",
        "the train,the,train,1,1.0,3,the train,the,train",
    ]
