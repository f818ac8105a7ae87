import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hmlgsn_fast.inference.calibration import Calibration


@pytest.mark.parametrize("count", [500, 20_000])
def test_recovers_a_curve_from_noisy_labels(count):
    rng = np.random.default_rng(0)
    distances = rng.uniform(0, 10, count)
    labels = rng.binomial(20, 1 / (1 + np.exp(distances - 5))) / 20
    grid = np.linspace(0.5, 9.5, 50)
    error = Calibration.fit(distances, labels)(grid) - 1 / (1 + np.exp(grid - 5))
    assert np.abs(error).max() < 0.05


@given(
    st.lists(
        st.tuples(st.integers(0, 10_000), st.floats(0, 1)),
        min_size=2,
        max_size=40,
        unique_by=lambda point: point[0],
    ),
    st.sampled_from([1e-6, 1.0, 1e3]),
)
def test_any_labels_give_a_strictly_falling_curve_from_one(points, unit):
    distances, labels = np.array(points).T
    calibration = Calibration.fit(distances * unit, labels)
    scores = calibration(np.linspace(0, 30_000, 301) * unit)
    assert scores[0] == 1
    assert (np.diff(scores) < 0).all()
    assert scores[-1] > 0


def test_survives_json_and_keeps_the_shape_of_its_input():
    calibration = Calibration.fit([1, 2, 3, 4], [0.9, 0.7, 0.2, 0.1])
    assert Calibration.from_dict(json.loads(json.dumps(calibration.to_dict()))) == calibration
    assert calibration(np.ones((2, 3))).shape == (2, 3)


@pytest.mark.parametrize(
    ("distances", "labels"),
    [([1, 1], [0, 1]), ([1, 2], [0, 5]), ([1, np.nan], [0, 1]), ([1, 2], [0]), ([], [])],
)
def test_refuses_data_that_defines_no_curve(distances, labels):
    with pytest.raises(ValueError, match=r"calibration needs|a label per distance"):
        Calibration.fit(distances, labels)


@pytest.mark.parametrize(
    "knots",
    [
        None,
        {"distances": [0, 1]},
        {"distances": [0, 1], "scores": [0, 1]},
        {"distances": [0, 0], "scores": [1, 0]},
        {"distances": [0, 1, 2], "scores": [1, float("nan"), 0]},
    ],
)
def test_refuses_damaged_knots(knots):
    with pytest.raises(ValueError, match="calibration needs"):
        Calibration.from_dict(knots)
