"""`encode` gives what `model.network` does, whatever has been done to it since loading."""

import numpy as np
import pytest
import torch
from torch import nn

from hmlgsn_fast import HMLGSN, SentenceSimilarity
from tests.models import CORPUS, VARIANTS, tiny_parts
from tests.storage.test_altered_networks import ALTERATIONS, SETTINGS, doubling_hook


class Negated(HMLGSN):
    def encode(self, x, lengths=None):
        return -super().encode(x, lengths)


def negate_encode(net):
    net.encode = lambda x, lengths: -HMLGSN.encode(net, x, lengths)


CHANGES = {
    **ALTERATIONS,
    **SETTINGS,
    "half": lambda net: net.half(),
    "bfloat16": lambda net: net.bfloat16(),
    "a hook on a convolution": lambda net: net.cnn.convs[0].register_forward_hook(doubling_hook),
    "a hook on the layer": lambda net: net.cnn.register_forward_hook(doubling_hook),
    "a hook before the GRU": lambda net: net.rnn.register_forward_pre_hook(
        lambda _, inputs: (2 * inputs[0], inputs[1])
    ),
    "an output with a bias": lambda net: setattr(net, "output", nn.Linear(18, 8)),
    "no output": lambda net: setattr(net, "output", None),
    "no bias": lambda net: setattr(net.cnn.convs[1], "bias", None),
    "strided weights": lambda net: net.output.weight.data.t_().transpose_(0, 1).neg_(),
    "a subclass": lambda net: setattr(net, "__class__", Negated),
    "its own encode": negate_encode,
}


@pytest.fixture
def model(tmp_path):
    SentenceSimilarity(tiny_parts(residual=True)).save(tmp_path)
    model = SentenceSimilarity.load(tmp_path)
    model.encode(CORPUS)
    return model


def assert_agrees(model):
    words, lengths = map(torch.from_numpy, model.word_vectors(CORPUS))
    dtype = model.network.rnn.weights[0].dtype
    with torch.no_grad():
        expected = model.network.encode(words.to(dtype), lengths).float()
    tolerance = max(1e-5, 4 * torch.finfo(dtype).eps)
    np.testing.assert_allclose(model.encode(CORPUS), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_followed(model, name):
    CHANGES[name](model.network)
    assert_agrees(model)


def test_every_weight_is_followed(model):
    for parameter in model.network.parameters():
        parameter.data.neg_()
        assert_agrees(model)
        assert model._encoder.is_folded


def test_signed_gates_are_followed():
    model = SentenceSimilarity(tiny_parts(pooling="signed-gate"))
    for tensor in model.network.state_dict().values():
        tensor.neg_()
        assert_agrees(model)
        assert model._encoder.is_folded
    model.network.gates.register_forward_hook(doubling_hook)
    assert_agrees(model)


def test_folding_returns_when_a_hook_on_every_module_goes(model):
    def hook(module, inputs, output):
        return 2 * output if isinstance(module, nn.Linear) else None

    network = model.network
    with nn.modules.module.register_module_forward_hook(hook):
        assert_agrees(model)
    assert model.network is network
    assert model._encoder.is_folded
    assert_agrees(model)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_configuration_knows_its_networks_shapes(variant):
    network = tiny_parts(**VARIANTS[variant]).network
    shapes = [(name, list(weight.shape)) for name, weight in network.state_dict().items()]
    assert list(network.config.weight_shapes().items()) == shapes
