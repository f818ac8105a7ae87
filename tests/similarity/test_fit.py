"""`fit` and `evaluate`. Training itself is tested in tests/training."""

from copy import deepcopy

import numpy as np
import pytest

from hmlgsn_fast import SentenceSimilarity, load_pairs
from hmlgsn_fast.similarity import parts_of
from tests.models import CORPUS, EXAMPLES, reference_vectors, tiny_parts

PAIRS = EXAMPLES / "pairs.csv"

# These tests select on the pairs that they train on, so that learning is certain to show.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_fit_continues_from_this_model_and_inference_follows():
    model = SentenceSimilarity(tiny_parts())
    before, config = model.evaluate(PAIRS), model.network.config
    settings = {"training.epochs": 15, "training.learning_rate": 0.01}
    assert model.fit(PAIRS, PAIRS, settings=settings) is model
    assert model.evaluate(PAIRS)["pearson"] > before["pearson"]
    assert (model.network.config.hidden_size, model.score_range) == (config.hidden_size, (0, 5))
    expected = reference_vectors(parts_of(model), CORPUS)
    np.testing.assert_allclose(model.encode(CORPUS), expected, atol=1e-5)


def test_a_recipe_with_a_network_trains_a_new_model(tmp_path):
    model = SentenceSimilarity(tiny_parts())
    triples = [(pair.left, pair.right, pair.score) for pair in load_pairs(PAIRS)]
    options = {"vectors": EXAMPLES / "vectors.vec", "settings": {"training.epochs": 1}}
    model.fit(triples, recipe="tuned", out=tmp_path, **options)
    assert model.network.config.hidden_size == 50
    saved = SentenceSimilarity.load(tmp_path)
    np.testing.assert_array_equal(saved.score(CORPUS[0], CORPUS), model.score(CORPUS[0], CORPUS))


def test_a_failed_fit_changes_nothing():
    model = SentenceSimilarity(tiny_parts())
    copy = deepcopy(model)
    with pytest.raises(ValueError, match="too few"):
        model.fit([("a", "b", None)] * 9)
    np.testing.assert_array_equal(model.encode(CORPUS), copy.encode(CORPUS))


def test_evaluate_measures_the_scores_that_score_returns():
    model, pairs = SentenceSimilarity(tiny_parts()), load_pairs(PAIRS)
    scores = model.score([pair.left for pair in pairs], [pair.right for pair in pairs])
    labels = np.array([pair.score for pair in pairs])
    result = model.evaluate(pairs)
    assert result["pairs"] == len(pairs)
    assert result["pearson"] == pytest.approx(np.corrcoef(scores, labels)[0, 1])
    assert result["mse"] == pytest.approx(np.mean((5 * scores - labels) ** 2))
