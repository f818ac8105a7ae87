import json
from pathlib import Path

import numpy as np
import pytest

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast._support import chunks, spool
from tests.models import CORPUS, tiny_lexicon, tiny_parts

ENCODE = ("encode", "--model", "model")
SEARCH = ("search", "a dog", "the train", "--corpus", "corpus.txt", "--format", "json")


def test_a_row_for_every_line_blank_ones_too(hmlgsn, model, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_ITEMS", 5)
    texts = ["", *CORPUS, "", "NA"]
    assert hmlgsn(*ENCODE, "-i", "-", "-o", "out.npy", stdin="\n".join(texts)).status == 0
    np.testing.assert_allclose(np.load("out.npy"), model.encode(texts), atol=1e-6)


def test_an_empty_input_gives_an_empty_array(hmlgsn, model):
    assert hmlgsn(*ENCODE, "-i", "-", "-o", "out.npy").status == 0
    assert np.load("out.npy").shape == (0, 10)


def test_standard_output_gets_exact_json_lines(hmlgsn, model):
    records = list(map(json.loads, hmlgsn(*ENCODE, *CORPUS).out.splitlines()))
    assert [record["text"] for record in records] == CORPUS
    np.testing.assert_array_equal([record["vector"] for record in records], model.encode(CORPUS))


def test_search_gives_the_same_hits_with_and_without_saved_vectors(hmlgsn, model):
    hmlgsn(*ENCODE, "-i", "corpus.txt", "-o", "corpus.npy")
    plain = hmlgsn(*SEARCH, "--model", "model", "-k", 3)
    assert hmlgsn(*SEARCH, "--model", "model", "-k", 3, "--vectors", "corpus.npy") == plain

    rows = json.loads(plain.out)
    assert [row["rank"] for row in rows] == [1, 2, 3] * 2
    assert all(CORPUS[row["line"] - 1] == row["text"] for row in rows)
    best = model.score("the train", CORPUS).max()
    assert (rows[3]["query"], rows[3]["similarity"]) == ("the train", pytest.approx(best, rel=1e-4))


@pytest.mark.parametrize(
    "other",
    [
        lambda: tiny_parts(seed=1),
        lambda: tiny_parts(pooling="mean"),
        lambda: tiny_parts(lexicon=tiny_lexicon().with_rows([3], np.ones((1, 8)))),
    ],
    ids=["weights", "pooling", "one-word-vector"],
)
def test_search_refuses_the_vectors_of_another_model(hmlgsn, model, other):
    hmlgsn(*ENCODE, "-i", "corpus.txt", "-o", "corpus.npy")
    SentenceSimilarity(other()).save("other")
    status, out, err = hmlgsn(*SEARCH, "--model", "other", "--vectors", "corpus.npy")
    assert (status, out) == (2, "")
    assert "another model" in err


def test_with_no_model_named_saved_vectors_choose_their_bundled_one(hmlgsn, model):
    hmlgsn("encode", "-i", "corpus.txt", "-o", "corpus.npy", "--model", "en-first")
    wanted = hmlgsn(*SEARCH, "--model", "en-first")
    assert hmlgsn(*SEARCH, "--vectors", "corpus.npy") == wanted != hmlgsn(*SEARCH)
    assert hmlgsn(*SEARCH, "--vectors", "corpus.npy", "--model", "en-small").status == 2
    with pytest.raises(ValueError, match="another model, en-first"):
        SentenceSimilarity.load().search("a dog", CORPUS, vectors="corpus.npy")


def test_chunks_of_queries_share_one_reading_of_the_corpus(hmlgsn, model, monkeypatch):
    search = ("search", "-i", "corpus.txt", "--corpus", "-", "--model", "model", "-k", 3)
    whole = hmlgsn(*search, stdin="\n".join(["", *CORPUS]))
    monkeypatch.setattr(chunks, "MAX_ITEMS", 5)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    assert hmlgsn(*search, stdin="\n".join(["", *CORPUS])) == whole
    assert len(whole.out.splitlines()) == 1 + 3 * len(CORPUS)


def test_search_refuses_the_vectors_of_an_edited_corpus(hmlgsn, model):
    hmlgsn(*ENCODE, "-i", "corpus.txt", "-o", "corpus.npy")
    Path("corpus.txt").write_text("\n".join(sorted(CORPUS)))
    status, out, err = hmlgsn(*SEARCH, "--model", "model", "--vectors", "corpus.npy")
    assert (status, out) == (2, "")
    assert "other texts" in err
