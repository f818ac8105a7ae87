import base64
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from hmlgsn_fast import SentenceSimilarity, load_pairs
from hmlgsn_fast.data import Pair, Pairs
from hmlgsn_fast.model.parts import load_model
from hmlgsn_fast.training import evaluate, overlap
from tests.models import tiny_parts


def sides(pairs):
    return [p.left for p in pairs], [p.right for p in pairs], np.array([p.score for p in pairs])


def test_figures_are_those_of_score_on_the_files_scale(sample):
    pairs = Pairs([replace(p, score=1 + 0.8 * p.score) for p in sample], (1, 5))
    left, right, labels = sides(pairs)
    parts = tiny_parts(scale=0.2)
    scores = SentenceSimilarity(parts).score(left, right)
    result = evaluate(parts, pairs)
    assert result["pairs"] == len(pairs)
    assert result["pearson"] == pytest.approx(stats.pearsonr(scores, labels).statistic, abs=1e-6)
    assert result["spearman"] == pytest.approx(stats.spearmanr(scores, labels).statistic)
    assert result["mse"] == pytest.approx(np.mean((1 + 4 * scores - labels) ** 2), abs=1e-5)
    assert all(low <= result[name] <= high for name, (low, high) in result["intervals"].items())


def test_the_baseline_is_the_cosine_of_mean_vectors(sample):
    parts = tiny_parts()
    left, right, labels = sides(sample)
    u, v = (
        np.stack([parts.lexicon.lookup(parts.lexicon.tokenize([t])).mean(axis=0) for t in side])
        for side in (left, right)
    )
    cosines = (u * v).sum(axis=1) / np.linalg.norm(u, axis=1) / np.linalg.norm(v, axis=1)
    expected = stats.pearsonr(cosines, labels).statistic
    assert evaluate(parts, sample)["baseline"]["pearson"] == pytest.approx(expected, abs=1e-5)


def test_a_genre_has_the_figures_of_its_pairs_alone(sample):
    pairs = Pairs([replace(p, genre="ab"[i >= 20]) for i, p in enumerate(sample)], (0, 5))
    genres = evaluate(tiny_parts(), pairs)["genres"]
    assert [genre["pairs"] for genre in genres.values()] == [20, len(sample) - 20]
    alone = evaluate(tiny_parts(), sample[20:])
    assert genres["b"]["pearson"] == pytest.approx(alone["pearson"], abs=1e-6)


def test_ranks_survive_scores_that_underflow(sample):
    pairs = Pairs([p for p in sample if p.score < 4], (0, 5))
    with pytest.warns(UserWarning, match="every pair the same score"):
        result = evaluate(tiny_parts(scale=1e9), pairs)
    assert result["pearson"] is None
    assert result["spearman"] == evaluate(tiny_parts(), pairs)["spearman"]
    json.dumps(result, allow_nan=False)


def test_unlabelled_pairs_are_skipped_and_counted(sample):
    blank = Pair("a dog", "a cat")
    with pytest.warns(UserWarning, match="skipped 2 of 12 pairs"):
        result = evaluate(tiny_parts(), Pairs([blank, *sample[:10], blank], (0, 5)))
    assert (result["pairs"], result["unlabelled"]) == (10, 2)
    with pytest.raises(ValueError, match="no labelled pairs"):
        evaluate(tiny_parts(), Pairs([blank], (0, 5)))


def test_training_pairs_are_recognised_in_any_order_or_case(fit, sample):
    seen = [Pair(p.right.upper(), p.left + "!", p.score) for p in sample[:3]]
    with pytest.warns(UserWarning, match="trained on 3 of these 7 pairs"):
        assert evaluate(fit(), Pairs([*seen, *sample[-4:]], (0, 5)))["seen_in_training"] == 3


@pytest.mark.parametrize("is_altered", [False, True])
def test_a_saved_or_pickled_model_does_not_confirm_its_pairs(fit, sample, tmp_path, is_altered):
    model = SentenceSimilarity(parts := fit(out=tmp_path))
    if is_altered:  # which is pickled as it is
        model.network.double()
    stored = b"".join([pickle.dumps(model), *(path.read_bytes() for path in tmp_path.iterdir())])
    assert len(parts.seen_pairs) == 24
    assert not any(key in stored or base64.b64encode(key) in stored for key in parts.seen_pairs)
    for copy in (SentenceSimilarity.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert copy.evaluate(sample)["seen_in_training"] == 0


@pytest.mark.parametrize("name", ["en-small", "en-first"])
def test_a_bundled_bases_public_pairs_are_recognised(name, sample, public_data, tmp_path):
    pairs = load_pairs(public_data("stsb") / "stsb/sts-train.csv")[-200:]
    SentenceSimilarity.load(name).fit(sample, sample, settings={"training.epochs": 1}, out=tmp_path)
    assert overlap.count_seen(pairs, load_model(tmp_path)) > 150
    assert overlap.count_seen(sample, load_model(tmp_path)) == 0


def test_a_pair_of_blanks_can_be_trained_on_and_evaluated(fit, sample):
    pairs = Pairs([*sample, Pair("", " ", 0)], (0, 5))
    parts = fit(pairs=pairs[:24], dev=pairs[24:])
    assert parts.calibration is not None
    json.dumps(evaluate(parts, pairs[24:]), allow_nan=False)


@pytest.mark.parametrize(
    ("model_range", "stated", "expected"),
    [((1, 5), False, [1, 5]), ((1, 5), True, [0, 5]), ((0, 100), False, [0, 5])],
)
def test_a_guessed_scale_yields_to_the_models(sample, model_range, stated, expected):
    pairs = Pairs([p for p in sample if p.score >= 1], (0, 5), range_stated=stated)
    parts = replace(tiny_parts(), score_range=model_range)
    assert evaluate(parts, pairs)["score_range"] == expected
