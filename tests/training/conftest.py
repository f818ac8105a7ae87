import signal

import pytest

from hmlgsn_fast import load_pairs, load_vectors
from hmlgsn_fast.training import train
from hmlgsn_fast.training.loop import Loop
from tests.models import EXAMPLES

SMALL = {"network.groups": 4, "network.hidden_size": 6, "training.batch_size": 8}


@pytest.fixture(scope="session")
def vectors():
    return load_vectors(EXAMPLES / "vectors.vec")


@pytest.fixture(scope="session")
def sample():
    return load_pairs(EXAMPLES / "pairs.csv", score_range=(0, 5))


@pytest.fixture
def fit(sample, vectors):
    """Trains a small fresh model on the sample, for two epochs of three steps."""

    def run(settings=None, **options):
        settings = {**SMALL, "training.epochs": 2, **(settings or {})}
        options = {"pairs": sample[:24], "dev": sample[24:], "vectors": vectors, **options}
        return train(settings=settings, **options)

    return run


@pytest.fixture
def steps(monkeypatch):
    """Counts steps, and calls `steps.actions[n]` just before step n."""
    step = Loop._step

    def counted(*arguments):
        counted.count += 1
        counted.actions.pop(counted.count, lambda: None)()
        step(*arguments)

    counted.count, counted.actions = 0, {}
    monkeypatch.setattr(Loop, "_step", counted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield counted
    signal.signal(signal.SIGINT, previous)


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)
