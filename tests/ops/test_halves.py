"""Half types and autocast on the CPU kernels: what is stored, what is rounded, and the error."""

import copy
import itertools
from unittest import mock

import pytest
import torch
from torch import nn

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.tasks import tensors
from hmlgsn_fast.ops import route
from hmlgsn_fast.ops.backends import cpu

from .harness import assert_same_bits, fill_padding
from .test_torch_rnn import flat_call, make

pytestmark = pytest.mark.usefixtures("cpu_target")
halves = pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
kinds = pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])


@pytest.fixture(autouse=True)
def without_amx():
    with mock.patch.object(route, "HAS_AMX", False):
        yield


@pytest.fixture
def products(request, cpu_target):
    """In bfloat16 or float32 on any machine. Without the instruction, a portable tile runs."""
    kernels = cpu.native()
    before, kernels.bfloat16 = kernels.bfloat16, request.param == "bfloat16"
    yield request.param
    kernels.bfloat16 = before


def products_in(*formats):
    return pytest.mark.parametrize("products", formats, indirect=True)


def lowered(half=torch.bfloat16):
    return torch.autocast("cpu", half)


def copied(values):
    one = [torch.ones(1, 1, 1)]
    return hf.multi_width_conv_max(values.view(-1, 64, 1), one, activation="identity").flatten()


@halves
def test_every_half_is_read_and_rounding_is_torchs(half):
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(half)
    # Each value, the middle between it and the next, and the floats on either side of that.
    middles = (every.float() / 2 + every.roll(1).float() / 2).view(torch.int32)
    floats = torch.cat([(middles + step).view(torch.float32) for step in (-1, 0, 1)])
    floats[:4] = torch.tensor([65519.9, 65520, 3.4e38, 1e-45])
    for given, wanted in itertools.product([every, floats], [torch.bfloat16, torch.float16]):
        with lowered(wanted):
            assert_same_bits([copied(given)], [given.float().to(wanted)])


def with_gradients(layer, x, *arguments):
    x = x.detach().requires_grad_()
    out = layer(x, *arguments)
    out = out[0] if isinstance(out, tuple) else out
    seed = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return [out, *torch.autograd.grad(out, [x, *layer.parameters()], seed.to(out.dtype))]


def error_of(actual, exact):
    return ((actual.double() - exact).norm() / exact.norm()).item()


CONVOLUTIONS = {
    "over widths": lambda: hf.GroupCNN(70, groups=5, activation="relu"),
    "over words": lambda: hf.ConvBank(70, filters=5, widths=(2, 3)),
    "side by side": lambda: hf.ConvBank(70, filters=5, widths=(2, 3), pool=None),
}


@halves
@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("sentences", [3, 400], ids=["at once", "in parts"])
def test_a_convolution_of_halves_is_that_of_floats_rounded(name, sentences, half, threads):
    torch.manual_seed(0)
    layer, lengths = CONVOLUTIONS[name]().to(half), torch.randint(0, 70, (sentences,))
    x = fill_padding(torch.randn(sentences, 70, 70), lengths).to(half)
    wide = copy.deepcopy(layer).float()
    out, *grads = with_gradients(layer, x, lengths)
    expected, *exact = with_gradients(wide, x.float(), lengths)
    assert_same_bits([out], [expected.to(half)])
    for grad, right in zip(grads, exact, strict=True):
        assert grad.dtype == half
        assert error_of(grad, right) < torch.finfo(half).eps
    for given in (x, x.float(), x.mT.contiguous().mT):
        with lowered(half):
            again, *grads = with_gradients(wide, given, lengths)
        assert_same_bits([again], [out])
        assert [grad.dtype for grad in grads] == [given.dtype, *(each.dtype for each in exact[1:])]


@products_in("float32")
@halves
@pytest.mark.parametrize("pooling", ["last", "mean"])
def test_unpadded_halves_give_the_bits_of_padded_ones(products, pooling, half):
    torch.manual_seed(0)
    net = hf.HMLGSN(70, groups=3, hidden_size=5, pooling=pooling).eval().to(half)
    lengths = torch.randint(0, 70, (400,))
    x = torch.randn(400, 70, 70).to(half)
    words = x[torch.arange(70) < lengths[:, None]]
    assert_same_bits([net.encode_packed(words, lengths)], [net.encode(x, lengths)])


@pytest.mark.parametrize("backward", [False, True])
def test_nothing_is_cast_under_autocast(backward):
    net, x = hf.HMLGSN(40).eval(), torch.randn(3, 7, 40).bfloat16().requires_grad_()
    with lowered(), torch.set_grad_enabled(backward), torch.profiler.profile() as profile:
        out = net.encode(x)
        if backward:
            out.backward(torch.ones_like(out))
    names = {event.name for event in profile.events()}
    assert "hmlgsn::rnn_forward" in names
    assert "aten::_to_copy" not in names


def results(layer, x, states, *, autocast=None, fused=True):
    leaves = [each.detach().requires_grad_() for each in (x.data, *states)]
    torch.manual_seed(1)  # for dropout
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        if fused:
            layer = hf.accelerate(copy.deepcopy(layer))
            with mock.patch.object(type(layer).__bases__[1], "forward", None):
                outputs = flat_call(layer, x, *leaves)
        else:
            outputs = flat_call(layer, x, *leaves)
    generator = torch.Generator().manual_seed(2)
    seeds = [torch.randn(out.shape, generator=generator).bfloat16().to(out) for out in outputs]
    return [*outputs, *torch.autograd.grad(outputs, [*leaves, *layer.parameters()], seeds)]


@products_in("float32")
@halves
@kinds
@pytest.mark.parametrize("lengths", [[1], [3, 2], [40, 33, 9, 1] * 5], ids=len)
def test_a_recurrence_of_halves_is_that_of_floats_rounded(products, kind, lengths, half, threads):
    layer, x, states = make(kind, lengths, 37, 21, num_layers=2, dropout=0.3, bidirectional=True)
    layer, x, states = layer.to(half), x.to(half), [each.to(half) for each in states]
    actual = results(layer, x, states)
    expected = results(copy.deepcopy(layer).float(), x.float(), [each.float() for each in states])
    # The input's gradient is rounded after each direction.
    grad_x, right = actual.pop(1 + len(states)), expected.pop(1 + len(states))
    assert error_of(grad_x, right) < torch.finfo(half).eps
    assert_same_bits(actual, [each.to(half) for each in expected])


@products_in("bfloat16")
@pytest.mark.parametrize("cell", ["gru", "lstm", "paper-gru"])
@pytest.mark.parametrize(("features", "groups", "hidden"), [(1, 1, 1), (33, 5, 17), (1100, 4, 50)])
def test_products_round_to_bfloat16_and_sum_in_float32(products, cell, features, groups, hidden):
    """One word from a state of zeros, so that all that is rounded is an argument."""
    torch.manual_seed(0)
    net = hf.HMLGSN(features, groups=groups, hidden_size=hidden, cell=cell).eval()
    x = torch.randn(19, 1, features)
    with lowered():
        actual, local = net.encode(x), net.cnn(x)
    rounded = copy.deepcopy(net.rnn).double()
    for name, weight in rounded.named_parameters():
        weight.data = weight.bfloat16().double() if "weight" in name else weight.data
    expected = rounded(torch.cat([x.bfloat16(), local], dim=2).double())[1].flip(0)
    assert error_of(actual, expected.transpose(0, 1).flatten(1)) < 1e-6


@products_in("bfloat16")
@pytest.mark.parametrize("cell", ["gru", "lstm", "paper-gru"])
def test_in_bfloat16_gradients_are_close_and_batches_change_no_bit(products, cell, threads):
    torch.manual_seed(0)
    net = hf.HMLGSN(33, groups=0, hidden_size=17, cell=cell).rnn
    lengths = torch.randint(1, 30, (41,))
    x = fill_padding(torch.randn(41, 30, 33), lengths)
    exact = with_gradients(copy.deepcopy(net).double(), x.double(), lengths)
    with lowered():
        actual = with_gradients(net, x, lengths)
        assert_same_bits([net(x[:1], lengths[:1])[0]], [actual[0][:1]])
    for values, right in zip(actual, exact, strict=True):
        assert values.dtype == torch.float32
        assert 1e-5 < error_of(values, right) < torch.finfo(torch.bfloat16).eps


@products_in("bfloat16", "float32")
@kinds
@pytest.mark.parametrize("form", ["time first", "packed"])
@pytest.mark.parametrize("weights", [torch.float32, torch.bfloat16])
def test_errors_are_no_larger_than_torchs_own(products, kind, form, weights):
    layer, x, states = make(kind, [20, 13, 6] * 3, 45, 35, form, num_layers=2, bidirectional=True)
    layer, x, states = layer.to(weights), x.to(weights), [each.to(weights) for each in states]
    wide = copy.deepcopy(layer).double(), x.double(), [each.double() for each in states]
    autocast = torch.bfloat16 if weights is torch.float32 else None
    try:
        theirs = results(layer, x, states, autocast=autocast, fused=False)
    except RuntimeError as error:
        pytest.skip(f"torch cannot on this processor: {error}")
    ours, exact = results(layer, x, states, autocast=autocast), results(*wide, fused=False)
    for values, other, right in zip(ours, theirs, exact, strict=True):
        assert values.dtype == other.dtype
        assert error_of(values, right) <= error_of(other, right)


def outcome(call):
    try:
        return [each.dtype for each in tensors(call())]
    except (RuntimeError, ValueError) as error:
        return type(error)


@halves
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, nn.GRUCell, nn.LSTMCell])
def test_results_have_torchs_types_or_its_error(kind, half):
    is_cell, types = "Cell" in kind.__name__, (torch.float32, half, torch.float64)
    forms = [None] if is_cell else [None, [3, 3, 3], [3, 2, 1]]
    for weights, words, state, lengths in itertools.product(types, types, (*types, None), forms):
        layer, x = kind(5, 4).to(weights), torch.randn(3, 3, 5).to(words)
        x = x[0] if is_cell else nn.utils.rnn.pack_padded_sequence(x, lengths) if lengths else x
        hx = state and torch.zeros((3, 4) if is_cell else (1, 3, 4), dtype=state)
        hx = (hx, hx) if state and "LSTM" in kind.__name__ else hx
        with lowered(half):
            expected = outcome(lambda: layer(x, hx))  # noqa: B023
            with hf.enable():
                assert outcome(lambda: layer(x, hx)) == expected  # noqa: B023


def test_where_torch_has_amx_it_keeps_its_own_layers_in_half_types():
    layer, x = hf.GRU(5, 4), torch.randn(3, 2, 5)
    with mock.patch.object(route, "HAS_AMX", True), lowered():
        assert_same_bits(layer(x), nn.GRU.forward(layer, x))


def test_a_second_derivative_under_autocast():
    torch.manual_seed(0)
    net, x = hf.HMLGSN(6, groups=2, hidden_size=3).eval(), torch.randn(2, 5, 6).bfloat16()

    def penalty_gradients(x):
        [grad] = torch.autograd.grad(net.encode(x.requires_grad_()).sum(), x, create_graph=True)
        return torch.autograd.grad(grad.float().square().sum(), net.rnn.weight_hh_l0)[0]

    expected = penalty_gradients(x.float())
    with lowered():
        assert error_of(penalty_gradients(x), expected) < 4 * torch.finfo(torch.bfloat16).eps


@products_in("bfloat16")
@pytest.mark.parametrize("hidden", [20, 300], ids=["sharing cohorts", "sharing products"])
def test_sixteen_threads_give_the_outputs_of_one(products, hidden):
    torch.manual_seed(0)
    net, lengths = hf.HMLGSN(70, hidden_size=hidden).eval(), torch.randint(0, 20, (60,))
    x, found, before = torch.randn(60, 20, 70).bfloat16(), [], torch.get_num_threads()
    net.forward = net.encode
    try:
        for count in (1, 16):
            torch.set_num_threads(count)
            with lowered():
                found.append(with_gradients(net, x, lengths))
    finally:
        torch.set_num_threads(before)
    (alone, *expected), (out, *grads) = found
    assert_same_bits([out], [alone])
    for grad, right in zip(grads, expected, strict=True):
        assert error_of(grad, right) < 1e-4  # they are summed in another order
