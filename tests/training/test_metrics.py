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
