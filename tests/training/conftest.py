import pytest

from hmlgsn_fast import load_pairs, load_vectors
from hmlgsn_fast.training import train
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
