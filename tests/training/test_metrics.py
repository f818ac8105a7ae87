import numpy as np
import pytest
from scipy import stats

from hmlgsn_fast.training import metrics


def correlated(count):
    x, noise = np.random.default_rng(0).normal(size=(2, count))
    return x, 0.8 * x + 0.6 * noise


def test_correlations_agree_with_scipy_on_ties():
    x, y = (side.round() for side in correlated(200))
    assert metrics.pearson(x, y) == pytest.approx(stats.pearsonr(x, y).statistic)
    assert metrics.spearman(x, y) == pytest.approx(stats.spearmanr(x, y).statistic)


def test_tiny_scores_still_correlate():
    x, y = correlated(50)
    assert metrics.pearson(x * 1e-200, y) == pytest.approx(metrics.pearson(x, y))


def test_a_constant_side_has_no_correlation():
    x, flat = np.arange(7.0), np.full(7, 0.1)
    assert metrics.pearson(x, flat) is metrics.spearman(flat, x) is None
    assert metrics.interval(metrics.pearson, x, flat) is None


@pytest.mark.parametrize("count", [1000, 40_000])
def test_the_interval_is_as_wide_as_theory_says(count):
    x, y = correlated(count)
    low, high = metrics.interval(metrics.pearson, x, y)
    theory = stats.pearsonr(x, y).confidence_interval(0.95)
    assert low < metrics.pearson(x, y) < high
    assert high - low == pytest.approx(theory.high - theory.low, rel=0.15)


@pytest.mark.parametrize("digits", [1, 9], ids=["ties", "no-ties"])
def test_the_measures_of_yes_or_no_agree_with_scikit_learn(digits):
    from sklearn import metrics as theirs

    rng = np.random.default_rng(0)
    y = (rng.random(200) < 0.3).astype(float)
    x = (rng.normal(size=200) + y).round(digits)
    assert metrics.auc(x, y) == pytest.approx(theirs.roc_auc_score(y, x))
    assert metrics.average_precision(x, y) == pytest.approx(theirs.average_precision_score(y, x))
    precision, recall, _ = theirs.precision_recall_curve(y, x)
    f1, threshold = metrics.best_f1(x, y)
    assert f1 == pytest.approx(max(2 * precision * recall / (precision + recall + 1e-300)))
    assert f1 == pytest.approx(theirs.f1_score(y, x >= threshold))
    assert metrics.auc(x, np.ones(200)) is None
