"""Toom-Cook's method mixes a block's words, but a result's error must follow its own terms."""

import copy

import pytest
import torch
from torch import nn

import hmlgsn_fast as hf
from hmlgsn_fast.ops.backends import cpu

from .harness import assert_same_bits

pytestmark = pytest.mark.usefixtures("cpu_target")
FEATURES, FILTERS = 64, 16
paddings = pytest.mark.parametrize("padding", ["valid", "same"])
codes = pytest.mark.parametrize(("code", "features"), [(-9999.0, slice(None)), (-9.99e8, 3)])
places = pytest.mark.parametrize(
    "large",
    [[13], range(18), range(16), range(3, 40), range(37), [*range(17), *range(22, 40)]],
    ids=["one", "most", "whole blocks", "all but the first", "all but the last", "all but five"],
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def bank(widths=(5,), padding="same", activation="relu", **options):
    return hf.ConvBank(
        FEATURES, FILTERS, widths, padding=padding, activation=activation, pool=None, **options
    )


def results(layer, x, grad_out):
    """The output, then the gradients of x and of each width's weights."""
    x = x.detach().requires_grad_()
    out = layer(x)
    weights = [conv.weight for conv in layer.convs]
    return [out.detach(), *torch.autograd.grad(out, [x, *weights], grad_out)]


def exact_results(layer, x, grad_out):
    layer = copy.deepcopy(layer).double()
    layer.backend = "reference"
    return [t.float() for t in results(layer, x.double(), grad_out.double())]


def take_toom_cook(layer, x, grad_out):
    """For each of the results, whether it differs from the direct method's."""
    chosen = results(layer, x, grad_out)
    cpu.native().direct = True
    try:
        direct = results(layer, x, grad_out)
    finally:
        cpu.native().direct = False
    return [not torch.equal(a, b) for a, b in zip(chosen, direct, strict=True)]


def windows_without(layer, words, length):
    """[1, position, filter]: the windows that hold none of `words`."""
    marks = torch.zeros(1, length, FEATURES)
    marks[0, list(words)] = torch.nan
    with torch.no_grad():
        return ~layer(marks).isnan()


def noise(x, widths=1):
    return torch.randn(*x.shape[:2], widths * FILTERS)


@paddings
@codes
@places
@pytest.mark.parametrize("widths", [(5,), (1, 4, 7)])
def test_large_words_spoil_no_other_window(padding, code, features, large, widths):
    layer, x = bank(widths, padding), torch.randn(1, 40, FEATURES)
    x[0, list(large), features] = code
    clean = windows_without(layer, large, 40)
    grad_out = noise(x, len(widths)) * clean
    out, *grads = results(layer, x, grad_out)
    exact, *exact_grads = exact_results(layer, x, grad_out)
    torch.testing.assert_close(out[clean], exact[clean])
    torch.testing.assert_close(grads, exact_grads, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("first", range(148, 156))
def test_large_words_spoil_nothing_across_segments(first):
    layer, x = bank(), torch.randn(1, 300, FEATURES)
    x[0, first:] = -9999
    clean = windows_without(layer, range(first, 300), 300)
    grad_out = noise(x) * clean
    actual, exact = results(layer, x, grad_out), exact_results(layer, x, grad_out)
    torch.testing.assert_close(actual[0][clean], exact[0][clean])
    torch.testing.assert_close(actual[1:], exact[1:], rtol=1e-4, atol=2e-4)


def test_a_word_that_saturates_tanh_does_not_spoil_the_weights_gradient():
    layer, x = bank(activation="tanh"), torch.randn(3, 24, FEATURES)
    x[1, 9] *= 1e8
    grad_out = noise(x)
    torch.testing.assert_close(
        results(layer, x, grad_out), exact_results(layer, x, grad_out), rtol=1e-4, atol=1e-4
    )


@paddings
@pytest.mark.parametrize("size", [1, 1e6])
def test_a_window_of_zeros_gives_its_bias(padding, size):
    layer, x = bank((3, 5), padding), torch.randn(1, 30, FEATURES) * size
    words = [*range(5, 10), *range(17, 22)]
    x[0, [t for t in range(30) if t not in words]] = 0
    grad_out, blank = noise(x, 2), windows_without(layer, words, 30)
    assert torch.equal(
        results(layer, x, grad_out)[0][blank], exact_results(layer, x, grad_out)[0][blank]
    )


def test_tiny_words_are_not_taken_for_zeros():
    layer, x = bank(bias=False), torch.randn(1, 20, FEATURES)
    x[0, 6:] *= 1e-30
    out, exact = results(layer, x, noise(x))[0], exact_results(layer, x, noise(x))[0]
    torch.testing.assert_close(out[0, 8:] * 1e30, exact[0, 8:] * 1e30)


@paddings
@places
@pytest.mark.parametrize("column", [0, FILTERS], ids=["narrow", "wide"])
def test_large_gradients_spoil_no_other_word(padding, large, column):
    layer, x = bank((2, 5), padding), torch.randn(1, 40, FEATURES)
    grad_out, spikes = noise(x, 2), torch.zeros(1, 40, 2 * FILTERS)
    spikes[0, list(large), column] = 1e6
    clean = exact_results(layer, x, spikes)[1] == 0
    actual = results(layer, x, grad_out + spikes)[1]
    torch.testing.assert_close(actual[clean], exact_results(layer, x, grad_out)[1][clean])


@paddings
def test_a_word_that_no_gradient_reaches_has_none(padding):
    layer, x = bank((3, 4), padding), torch.randn(2, 40, FEATURES)
    grad_out = noise(x, 2) * (torch.arange(40) % 9 == 0)[:, None]
    actual, exact = results(layer, x, grad_out)[1], exact_results(layer, x, grad_out)[1]
    assert torch.equal(actual == 0, exact == 0)
    assert all(take_toom_cook(layer, x, grad_out))


@paddings
@pytest.mark.parametrize("batch", [4, 40])
def test_one_hot_words_leave_unused_weights_no_gradient(padding, batch, threads):
    layer = bank((3, 5), padding, "relu")
    odds = 1 / torch.arange(1, FEATURES + 1) ** 2
    x = nn.functional.one_hot(odds.expand(batch, -1).multinomial(24, True), FEATURES).float()
    grad_out = noise(x, 2)
    actual, exact = results(layer, x, grad_out), exact_results(layer, x, grad_out)
    for grad, right in zip(actual[2:], exact[2:], strict=True):
        assert (right[:, x.any(1).any(0)] == 0).any()
        assert torch.equal(grad == 0, right == 0)
    assert not take_toom_cook(layer, x, grad_out)[0]


def one_hot_beside_dense(sentences, words):
    hot = nn.functional.one_hot(torch.randint(24, (sentences, words)), 24)
    return torch.cat([torch.randn(sentences, words, FEATURES - 24), hot], dim=2)


SPARSE = {
    "one-hot beside dense": one_hot_beside_dense,
    "dropout": lambda *shape: nn.functional.dropout(torch.randn(*shape, FEATURES), 0.5),
    "dense": lambda *shape: torch.randn(*shape, FEATURES),
}


@pytest.mark.parametrize("kind", SPARSE)
@pytest.mark.parametrize("shape", [(1, 5), (2, 9), (9, 40)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_weight_that_no_term_reaches_has_no_gradient(kind, shape, dtype, threads):
    """Adam would make a full step of any noise there."""
    layer, x = hf.GroupCNN(FEATURES, 21, dtype=dtype), SPARSE[kind](*shape).to(dtype)
    grad_out = torch.randn(*shape, 21, dtype=dtype)
    if shape[0] > 2:  # many words, of which few have a gradient
        grad_out *= torch.rand(*shape, 1) < 0.05
    actual, exact = results(layer, x, grad_out)[2:], exact_results(layer, x, grad_out)[2:]
    assert kind == "dense" or any((right == 0).any() for right in exact)
    for grad, right in zip(actual, exact, strict=True):
        assert torch.equal(grad == 0, right == 0)
    torch.testing.assert_close([grad.float() for grad in actual], exact, rtol=1e-4, atol=1e-4)
    assert take_toom_cook(layer, x, grad_out)[-1]


def test_a_sentence_keeps_its_bits_beside_those_that_go_direct(threads):
    layer, x = bank((3, 5)), torch.randn(6, 300, FEATURES)
    grad_out = noise(x, 2)
    x[1] = nn.functional.one_hot(torch.randint(FEATURES, (300,)), FEATURES)
    x[2, :18] = -9999
    x[3, 50:] = 0
    grad_out[4, 9] *= 1e6
    grad_out[5, 200] *= 1e6
    together = results(layer, x, grad_out)[:2]
    for i in range(len(x)):
        alone = results(layer, x[i : i + 1], grad_out[i : i + 1])[:2]
        assert_same_bits(alone, [t[i : i + 1] for t in together])


WORDS = {
    "dropout": lambda x: nn.functional.dropout(x, 0.5),
    "relu": torch.relu,
    "norms from 1 to 15": lambda x: nn.functional.normalize(x, dim=2) * 15 ** torch.rand(1, 40, 1),
    "padded with zeros": lambda x: x * (torch.arange(40) < 6)[:, None],
}
GRADIENTS = {
    "decaying": lambda grad: grad * 0.3 ** torch.arange(40)[:, None],
    "max-pooled": lambda grad: grad * (grad == grad.amax(1, keepdim=True)),
}


@pytest.mark.parametrize("kind", [*WORDS, *GRADIENTS])
def test_ordinary_data_keeps_toom_cook(kind):
    x = WORDS.get(kind, torch.clone)(torch.randn(1, 40, FEATURES))
    grad_out = GRADIENTS.get(kind, torch.clone)(noise(x, 2))
    assert all(take_toom_cook(bank((3, 5)), x, grad_out))
