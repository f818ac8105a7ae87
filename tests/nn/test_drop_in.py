"""Swapping the modules in for torch's layers, and back."""

import pytest
import safetensors.torch
import torch
from torch import nn

import hmlgsn_fast as hf


def test_convs_go_in_and_come_back():
    convs = [nn.Conv1d(6, 4, 3, padding=1), nn.Conv1d(6, 4, 5, padding="same", bias=False)]
    x = torch.randn(2, 7, 6)
    state = torch.get_rng_state()
    layer = hf.GroupCNN.from_convs(convs)
    assert torch.equal(state, torch.get_rng_state())
    expected, winner = torch.stack([conv(x.mT).tanh().mT for conv in convs]).max(0)
    torch.testing.assert_close(layer.winners(x), (expected, winner.byte()))
    assert layer.to_convs() == convs
    layer(x).sum().backward()
    assert all(conv.weight.grad.any() for conv in convs)


def test_a_parametrised_conv_trains_through_its_parametrisation():
    conv = nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 4, 3, padding="same"))
    x = torch.randn(2, 7, 6)
    outputs = hf.GroupCNN.from_convs([conv])(x), conv(x.mT).tanh().mT
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), conv.parameters()) for y in outputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": 0}, "padding='same'"),
        ({"stride": 2}, "stride"),
        ({"dilation": 2}, "dilation"),
        ({"groups": 2}, "groups"),
        ({"padding_mode": "reflect"}, "padding_mode"),
        ({"kernel_size": 4}, "width 4 is even"),
        ({"out_channels": 8}, "out_channels=8, but needs 4"),
    ],
)
def test_convs_that_compute_something_else_are_refused(options, message):
    usual = {"in_channels": 6, "out_channels": 4, "kernel_size": 3, "padding": 1}
    with pytest.raises(ValueError, match=message):
        hf.GroupCNN.from_convs([nn.Conv1d(**usual), nn.Conv1d(**usual | options)])


@pytest.mark.parametrize("bias", [True, False])
def test_a_gru_goes_in_and_comes_back(bias):
    gru, x = nn.GRU(6, 5, bias=bias, batch_first=True, bidirectional=True), torch.randn(2, 7, 6)
    layer = hf.BiGRU.from_gru(gru)
    assert list(layer.state_dict()) == list(gru.state_dict())
    torch.testing.assert_close(layer(x), gru(x))
    torch.testing.assert_close(layer.to_gru()(x), gru(x))
    loaded = hf.BiGRU(6, 5, bias=bias)
    loaded.load_state_dict(gru.state_dict())
    torch.testing.assert_close(loaded(x), gru(x))


@pytest.mark.parametrize(
    "change", [{"bidirectional": False}, {"batch_first": False}, {"num_layers": 2}]
)
def test_grus_that_compute_something_else_are_refused(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        hf.BiGRU.from_gru(nn.GRU(6, 5, **{"batch_first": True, "bidirectional": True} | change))


def test_a_replaced_parameter_of_the_wrong_shape_is_refused():
    layer = hf.BiGRU(6, 5)
    layer.weight_hh_l0_reverse = nn.Parameter(torch.zeros(15, 4))
    with pytest.raises(ValueError, match=r"weight_hh has shape \(15, 4\), but must be \(15, 5\)"):
        layer(torch.zeros(1, 2, 6))


def test_parameters_suit_tools_that_need_them_contiguous():
    net = hf.HMLGSN(6)
    assert len(nn.utils.parameters_to_vector(net.parameters())) == sum(
        map(torch.numel, net.parameters())
    )
    restored = safetensors.torch.load(safetensors.torch.save(net.state_dict()))
    torch.testing.assert_close(restored, dict(net.state_dict()))
