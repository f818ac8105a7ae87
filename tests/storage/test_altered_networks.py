"""A network that the stored format cannot hold is refused by `save`, and survives pickling."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from hmlgsn_fast import SentenceSimilarity, freeze
from tests.models import CORPUS, EXAMPLES, tiny_parts


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def doubling_hook(module, inputs, output):
    return 2 * output


ALTERATIONS = {
    "pruned": lambda net: prune.l1_unstructured(net.output, "weight", 0.5),
    "parametrised": lambda net: parametrizations.weight_norm(net.cnn.convs[0]),
    "wrapped": lambda net: setattr(net, "output", nn.Sequential(net.output, nn.Tanh())),
    "subclassed": lambda net: setattr(net.output, "__class__", Doubled),
    "resized": lambda net: setattr(net, "output", nn.Linear(18, 3, bias=False)),
    "another activation": lambda net: setattr(net.cnn, "activation", "relu"),
}
# These save, as their weights, but a pickle must keep more.
SETTINGS = {
    "hooked": lambda net: net.output.register_forward_hook(doubling_hook),
    "float64": lambda net: net.double(),
    "another backend": lambda net: setattr(net, "backend", "reference"),
}


@pytest.fixture
def model():
    return SentenceSimilarity(tiny_parts(residual=True))


@pytest.mark.parametrize("name", ALTERATIONS)
def test_saving_is_refused_and_the_old_model_stays(model, tmp_path, name):
    model.save(tmp_path)
    vectors = model.encode(CORPUS)
    ALTERATIONS[name](model.network)
    with pytest.raises(ValueError, match=r"not saved: its (cnn|output).* only plain weights"):
        model.save(tmp_path)
    with pytest.raises(ValueError, match="only plain weights"):
        model.fit(EXAMPLES / "pairs.csv", out=tmp_path, overwrite=True)
    np.testing.assert_array_equal(SentenceSimilarity.load(tmp_path).encode(CORPUS), vectors)
    assert not (tmp_path / "training-state").exists()


def test_the_advice_works(model, tmp_path):
    ALTERATIONS["pruned"](model.network)
    ALTERATIONS["parametrised"](model.network)
    prune.remove(model.network.output, "weight")
    parametrize.remove_parametrizations(model.network.cnn.convs[0], "weight")
    model.save(tmp_path)
    loaded = SentenceSimilarity.load(tmp_path)
    np.testing.assert_array_equal(loaded.encode(CORPUS), model.encode(CORPUS))


@pytest.mark.parametrize("name", sorted({*ALTERATIONS, *SETTINGS} - {"parametrised"}))
def test_a_pickle_keeps_the_change(model, name):
    network = model.network
    (ALTERATIONS | SETTINGS)[name](network)
    x = torch.randn(2, 5, 8, dtype=network.rnn.weights[0].dtype)
    copy = pickle.loads(pickle.dumps(model)).network
    assert copy.backend == network.backend
    torch.testing.assert_close(copy.encode(x), network.encode(x), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["cnn", "rnn"])
def test_a_frozen_layer_counts_as_a_change(model, tmp_path, name):
    frozen = freeze(getattr(model.network, name))
    setattr(model.network, name, frozen)
    for copy in (pickle.loads(pickle.dumps(model)), deepcopy(model)):
        assert type(getattr(copy.network, name)) is type(frozen)
        np.testing.assert_array_equal(copy.encode(CORPUS), model.encode(CORPUS))
    with pytest.raises(ValueError, match=f"not saved: its {name} .* only plain weights"):
        model.save(tmp_path)


def test_a_plain_model_pickles_as_its_stored_format(model):
    data = pickle.dumps(model)
    assert b"format_version" in data
    assert b"torch" not in data
    assert data.count(b"hmlgsn_fast.") == data.count(b"hmlgsn_fast.similarity") == 1
    deepcopy(model).network.output.weight.data.zero_()
    assert model.network.output.weight.any()
