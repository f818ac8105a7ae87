import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hmlgsn_fast import SentenceSimilarity, similarity
from hmlgsn_fast.inference import duplicates
from tests.models import CORPUS, EXAMPLES, tiny_parts
from tests.similarity.test_search import sentences

TEXTS = [*sentences(90, seed=0), "", *CORPUS, "", *sentences(20, seed=0)]


@pytest.fixture(params=["cosine", "manhattan", "euclidean"])
def model(request, monkeypatch):
    monkeypatch.setattr(similarity, "INDEX_BLOCK_ROWS", 50)
    monkeypatch.setattr(duplicates, "NEW_ROWS", 16)
    monkeypatch.setattr(duplicates, "KEPT_ROWS", 24)
    return SentenceSimilarity(tiny_parts(metric=request.param))


def test_similarity_is_the_score_of_every_pair(model):
    vectors = model.encode(TEXTS)
    expected = [model.score(text, TEXTS) for text in TEXTS[88:93]]
    np.testing.assert_allclose(model.similarity(vectors[88:93], vectors), expected, atol=1e-6)
    assert model.similarity(vectors[0].tolist(), vectors[:0]).shape == (1, 0)
    with pytest.raises(ValueError, match=r"v has shape \(124, 3\)"):
        model.similarity(vectors, vectors[:, :3])
    with pytest.raises(TypeError, match="u holds texts"):
        model.similarity(["a dog"], vectors)


def test_inner_products_of_normalised_vectors_rank_as_a_cosine_model_does():
    model = SentenceSimilarity(tiny_parts(metric="cosine"))
    units = model.encode([*CORPUS, ""], normalize=True)
    np.testing.assert_allclose(np.linalg.norm(units, axis=1), [1] * len(CORPUS) + [0], atol=1e-6)
    [hits] = model.search(CORPUS[0], CORPUS, len(CORPUS))
    assert np.argsort(-units[:-1] @ units[0]).tolist() == [hit.position for hit in hits]
    with pytest.warns(UserWarning, match="compares by manhattan"):
        SentenceSimilarity(tiny_parts()).encode("a dog", normalize=True)


def test_an_index_gives_the_hits_of_search_in_threads_and_after_pickling(model):
    index, queries = model.index(iter(TEXTS)), [*TEXTS[:8], "", "a dog"]
    expected = model.search(queries, TEXTS, 7)
    assert [hit.position for hit in expected[3][:2]] == [3, 107]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda query: index.search(query, 7)[0], queries)) == expected
    assert pickle.loads(pickle.dumps(index)).search(queries, k=7) == expected
    assert model.index([]).search("a dog") == [[]]
    with pytest.raises(ValueError, match="k is 0"):
        index.search("a dog", 0)


def test_neighbours_closer_than_a_float32_product_can_tell_are_in_order():
    model = SentenceSimilarity(tiny_parts(metric="cosine"))
    [query], rng = model.encode("a dog"), np.random.default_rng(0)
    steps = rng.permutation(40) + 1
    vectors = query + 1e-5 * steps[:, None] * rng.normal(size=len(query))
    [hits] = model.index(["text"] * 40, vectors=vectors).search("a dog", 5)
    assert [steps[hit.position] for hit in hits] == [1, 2, 3, 4, 5]


def test_an_index_keeps_its_model_through_fit():
    model = SentenceSimilarity(tiny_parts())
    index, before = model.index(CORPUS), model.search("a dog", CORPUS)
    model.fit(
        EXAMPLES / "pairs.csv", vectors=EXAMPLES / "vectors.vec", settings={"training.epochs": 1}
    )
    assert index.search("a dog") == before != model.search("a dog", CORPUS)


@pytest.mark.parametrize("any_numbers", [False, True])
@pytest.mark.parametrize("share", [0.5, 0.9])
def test_duplicates_are_those_of_a_plain_loop(model, share, any_numbers):
    texts = [text and f"{n % 3} {text}" for n, text in enumerate(TEXTS)]
    scores = np.array([model.score(text, texts) for text in texts])
    threshold = float(np.quantile(scores, share)) + 1e-5
    may_join = [[a and b and (any_numbers or a[0] == b[0]) for a in texts] for b in texts]
    scores[~np.array(may_join, object).astype(bool)] = 0
    groups, originals = {}, {}
    for position, (text, row) in enumerate(zip(texts, scores, strict=True)):
        best = max(groups, key=row.__getitem__, default=None)
        best = best if groups and row[best] >= threshold else position
        groups.setdefault(originals.setdefault(text or position, best), []).append(position)
    expected = [group for group in groups.values() if len(group) > 1]
    assert max(map(len, expected)) > 2
    assert model.duplicates(texts, threshold, any_numbers=any_numbers) == expected


@pytest.mark.parametrize(
    ("first", "second", "joins"),
    [
        ("hf10", "hf100", False),
        ("hf10b", "hf10w", False),
        ("kx-10", "tg-10", False),
        ("1.5", "15", False),
        ("1-2", "12", False),
        ("-5", "5", False),
        (".5", "5", False),
        ("10", "", False),
        ("HF-10", "hf10", True),
        ("(hf10).", "hf\uff11\uff10", True),
        ("hf10, 16gb", "16GB hf10", True),
    ],
)
def test_numbers_and_codes_keep_texts_apart(first, second, joins):
    model = SentenceSimilarity(tiny_parts(metric="cosine"))
    texts = [f"a dog {first}", f"a dog {second}"]
    assert model.duplicates(texts, 0.01) == [[0, 1]] * joins
    assert model.duplicates(texts, 0.01, any_numbers=True) == [[0, 1]]


def test_blank_texts_are_never_duplicates(model):
    assert model.duplicates(["", " ", "a dog", "\u200b", ""], 0.01, any_numbers=True) == []


def test_a_threshold_of_one_finds_equal_texts(model):
    assert model.duplicates(TEXTS, 1) == [[n, n + 104] for n in range(20)]
    assert model.duplicates([], 0.5) == []


@pytest.mark.parametrize("threshold", [0, 1.5, 90, float("nan"), "0.9"])
def test_a_bad_threshold(threshold):
    with pytest.raises(ValueError, match="above 0 and at most 1"):
        SentenceSimilarity(tiny_parts()).duplicates([], threshold)


def test_memory_does_not_hold_every_pair():
    model, texts = SentenceSimilarity(tiny_parts(metric="cosine")), list(sentences(8000, seed=0))
    model.encode(texts)
    tracemalloc.start()
    try:
        model.duplicates(texts, 0.9999)
        assert tracemalloc.get_traced_memory()[1] < len(texts) ** 2 * 4 / 4
    finally:
        tracemalloc.stop()
