import random
import weakref

import numpy as np
import pytest
import torch

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast._support import chunks
from hmlgsn_fast.inference import distances, search
from tests.models import CORPUS, tiny_parts

WORDS = " ".join(CORPUS).split()


def sentences(count, seed):
    choose = random.Random(seed)
    return (" ".join(choose.sample(WORDS, 6)) for _ in range(count))


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(chunks, "MAX_ITEMS", 32)
    monkeypatch.setattr(search, "QUERIES_PER_STEP", 3)
    return SentenceSimilarity(tiny_parts())


@pytest.fixture
def measured(monkeypatch):
    """How many pairs each call measured exactly."""
    counts, paired = [], distances.paired
    monkeypatch.setattr(
        distances,
        "paired",
        lambda *arguments: counts.append(len(arguments[1])) or paired(*arguments),
    )
    return counts


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "cosine"])
@pytest.mark.parametrize("k", [1, 40, 10**12])
def test_hits_are_those_of_scoring_every_pair(metric, k):
    model = SentenceSimilarity(tiny_parts(metric=metric))
    corpus = list(sentences(100, seed=0))
    queries = [*sentences(6, seed=1), corpus[70]]
    for query, hits in zip(queries, model.search(queries, iter(corpus), k), strict=True):
        assert [hit[::2] for hit in model.search(query, corpus, k)[0]] == [hit[::2] for hit in hits]
        scores = model.score(query, corpus)
        found = [hit.position for hit in hits]
        assert len(set(found)) == min(k, len(corpus))
        assert [hit.text for hit in hits] == [corpus[position] for position in found]
        np.testing.assert_allclose([hit.score for hit in hits], scores[found], atol=1e-6)
        np.testing.assert_allclose(scores[found], np.sort(scores)[::-1][:k], atol=1e-6)


def test_a_tie_goes_to_the_earlier_text(model):
    vectors = np.tile(model.encode(["a dog", "a cat"]), (50, 1))
    [hits] = model.search("a cat", ["a dog", "a cat"] * 50, 20, vectors=vectors)
    assert [hit.position for hit in hits] == list(range(1, 40, 2))


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("metric", ["manhattan", "cosine"])
@pytest.mark.parametrize("queries", [[""], ["a dog"], [" ", "a dog"], ["a dog", "", "a cat"]])
def test_a_blank_has_no_hit_and_is_none(metric, queries):
    model = SentenceSimilarity(tiny_parts(metric=metric))
    corpus = [*[""] * 40, "a cat", "\u200b", "a dog"]
    wanted = [{"a dog": [42, 40], "a cat": [40, 42]}.get(query, []) for query in queries]
    for found in (model.search(queries, corpus), model.index(corpus).search(queries)):
        assert [[hit.position for hit in hits] for hits in found] == wanted


def test_chunks_of_queries_are_not_held(model):
    taken = []

    def queries():
        for sentence in sentences(50, seed=1):
            taken.append(sentence)
            yield [sentence]

    encoder = model._encoder
    corpus = search.searchable([(CORPUS, model.encode(CORPUS))], encoder.metric)
    for done, (query, hits) in enumerate(search.nearest_in_chunks(encoder, queries(), corpus, 2)):
        assert [hits] == model.search(query, CORPUS, 2)
        assert len(taken) <= done + 2
    assert len(taken) == 50


def test_copies_in_the_corpus_are_not_all_measured(measured):
    model, corpus = SentenceSimilarity(tiny_parts(metric="cosine")), ["a dog", "a cat"] * 500
    index = model.index(corpus, vectors=np.tile(model.encode(corpus[:2]), (500, 1)))
    found = index.search(["a cat", "a dog"] * 15, 3)
    assert [[hit.position for hit in hits] for hits in found[:2]] == [[1, 3, 5], [0, 2, 4]]
    assert sum(measured) == 30 * 3
    assert index.search("a cat", 3) == found[:1]


def test_a_copy_that_was_ruled_out_does_not_stand_for_the_others():
    block, estimates = np.ones((500, 3), np.float32), np.zeros((2, 500), np.float32)
    estimates[1, :7] = np.inf
    keys = search.best_keys(block[:2], block, estimates, "euclidean", 1)
    assert search.split_keys(keys)[1].tolist() == [[0], [7]]


def test_order_survives_scores_that_underflow():
    model = SentenceSimilarity(tiny_parts(scale=1e6))
    [hits] = model.search("a man", CORPUS, len(CORPUS))
    distances = torch.cdist(*map(torch.tensor, (model.encode("a man"), model.encode(CORPUS))), p=1)
    assert {hit.score for hit in hits} == {0}
    assert [hit.position for hit in hits] == distances[0].argsort().tolist()


def test_given_vectors_are_used_in_place_of_encoding(model):
    [[hit]] = model.search(CORPUS[0], CORPUS, 1, vectors=model.encode(CORPUS[::-1]))
    assert hit.position == len(CORPUS) - 1


def test_nothing_to_search_or_to_search_for(model):
    assert model.search(["a", "b"], []) == [[], []]
    assert model.search([], CORPUS) == []


def test_the_corpus_is_not_held(model):
    class Text(str):
        """Unlike a plain str, it can be watched."""

    alive, counts = weakref.WeakValueDictionary(), []

    def corpus():
        for position, sentence in enumerate(sentences(1000, seed=0)):
            alive[position] = text = Text(sentence)
            counts.append(len(alive))
            yield text

    model.search("a man", corpus(), k=3)
    assert max(counts) <= 2 * chunks.MAX_ITEMS + 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 0}, ValueError, "k is 0"),
        ({"corpus": "corpus.txt"}, TypeError, "corpus is of type str"),
        ({"corpus": ["a"] * 40 + [None]}, TypeError, r"corpus\[40\]"),
        ({"vectors": np.zeros((12, 9))}, ValueError, "10 wide"),
        ({"vectors": np.zeros((11, 10))}, ValueError, "11 rows"),
        ({"vectors": np.zeros((13, 10))}, ValueError, "13 rows"),
        ({"vectors": np.full((12, 10), np.nan)}, ValueError, "NaN"),
    ],
)
def test_bad_arguments(model, options, error, message):
    with pytest.raises(error, match=message):
        model.search("a", **{"corpus": CORPUS, **options})


@pytest.mark.parametrize("texts", [{"a dog": "a cat"}, {"a dog"}, frozenset(["a"]), b"dog", 5])
def test_a_corpus_is_refused_as_encode_would_refuse_it(texts):
    model = SentenceSimilarity(tiny_parts())
    for call in (model.encode, lambda corpus: model.search("dog", corpus)):
        with pytest.raises(TypeError, match=f"of type {type(texts).__name__}; expected a list"):
            call(texts)
