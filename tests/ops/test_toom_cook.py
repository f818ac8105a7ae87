"""Toom-Cook's method keeps the direct method's promises, in all three endings of the kernel."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck

import hmlgsn_fast as hf
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.conv.call import Backward, Call, Filters, Options
from hmlgsn_fast.ops.conv.run import convolve

from .harness import (
    TOOM_COOK_FEATURES,
    Case,
    assert_matches_reference,
    assert_same_bits,
    make_case,
)

pytestmark = pytest.mark.usefixtures("cpu_target")
WIDE = TOOM_COOK_FEATURES + 5
endings = pytest.mark.parametrize("pool", ["widths", "words", None])


class Bank(Case):
    pool, padding = "words", "valid"

    def forward(self, backend):
        options = Options(self.activation, self.pool or "nothing", self.padding)
        filters = Filters(self.weights, self.biases, options, backend)
        return convolve(filters, self.x, self.lengths)[0]


def ending_in(pool, case, padding="same"):
    if pool == "widths":
        return case
    filters = sum(map(len, case.weights))
    shape = (*case.x.shape[: 1 if pool else 2], filters)
    grad_out = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=case.x.dtype)
    kind = type("Bank", (Bank,), {"pool": pool, "padding": padding})
    # Plain sums never take Toom-Cook's method.
    activation = "tanh" if (pool, case.activation) == (None, "identity") else case.activation
    return kind(**vars(case) | {"grad_out": grad_out, "activation": activation})


@contextmanager
def directly():
    cpu.native().direct = True
    try:
        yield
    finally:
        cpu.native().direct = False


def takes_toom_cook(case):
    with directly():
        direct = case.forward("cpu")
    return not torch.equal(case.forward("cpu").nan_to_num(), direct.nan_to_num())


def test_it_is_taken_only_where_it_pays():
    assert takes_toom_cook(make_case((9, 9), TOOM_COOK_FEATURES))
    assert not takes_toom_cook(make_case((9, 9), TOOM_COOK_FEATURES - 1))
    assert not takes_toom_cook(make_case((9, 9), WIDE, widths=(1,)))


def test_plain_sums_are_direct():
    """So they keep their sign, are exact on whole numbers, and depend on their own window alone."""
    x, weight = torch.randn(8, 40, 256).sign(), torch.randn(128, 256, 3).sign()
    exact = torch.nn.functional.conv1d(x.mT.double(), weight.double(), padding=1).mT.float()
    assert torch.equal(hf.multi_width_conv_max(x, [weight], activation="identity"), exact)
    bank = hf.ConvBank(256, 128, (3,), padding="same", activation="identity", pool=None, bias=False)
    bank.convs[0].weight.data = weight
    assert torch.equal(bank(x), exact)


@pytest.mark.parametrize(("value", "direct"), [("direct", True), ("auto", False), ("fast", None)])
def test_the_switch(monkeypatch, value, direct):
    monkeypatch.setenv("HMLGSN_CONVOLUTION", value)
    monkeypatch.setattr(cpu, "_chosen", None)
    if direct is None:
        with pytest.raises(ValueError, match="'auto' or 'direct'"):
            cpu.native()
    else:
        assert cpu.native().direct is direct


@pytest.mark.parametrize(("features", "widths"), [(300, (3, 5, 7)), (768, (5, 5)), (32, (9, 5))])
def test_outputs_near_one_pass_torchs_default_tolerance(features, widths):
    case = make_case([40] * 24, features, 32, widths, activation="identity")
    exact = case.to(torch.float64).forward("reference")
    assert 0.7 < exact.square().mean().sqrt() < 1.5
    torch.testing.assert_close(case.forward("cpu"), exact.float())


@endings
@pytest.mark.parametrize("method", [nullcontext, directly])
def test_random_shapes(cpu_target, pool, method):
    odd = pool == "widths"

    @settings(max_examples=12)
    @given(
        lengths=st.lists(st.integers(0, 30), min_size=1, max_size=12),
        features=st.integers(TOOM_COOK_FEATURES, 150),
        groups=st.integers(1, 70),
        widths=st.lists(st.sampled_from(range(1, 14, 1 + odd)), min_size=1, max_size=4),
        padding=st.sampled_from(["same", "valid"]),
        dtype=st.sampled_from([torch.float32, torch.float64]),
    )
    def check(padding, widths, **shape):
        case = make_case(**shape, widths=[k | 1 for k in widths], activation="identity")
        case.weights = [w[:, :, :k] for w, k in zip(case.weights, widths, strict=True)]
        with method():
            assert_matches_reference(ending_in(pool, case, padding), cpu_target)

    check()


@endings
def test_long_sentences_and_many_filters_on_threads(cpu_target, pool, threads):
    case = make_case((3, 601, 0, 258), WIDE, 70, activation="identity")
    case = ending_in(pool, case, "valid")
    assert_matches_reference(case, cpu_target)
    assert_same_bits(case.results("cpu"), case.results("cpu"))


@endings
def test_a_sentence_does_not_depend_on_its_batch_even_beside_nan(pool):
    case = ending_in(pool, make_case((11, 2, 300, 30, 6, 20), 140, 20))
    case.x[5, 3, 0] = torch.nan
    out, grad_x, *_ = case.results("cpu")
    for i in range(5):
        rows = slice(i, i + 1)
        alone = replace(
            case, x=case.x[rows], grad_out=case.grad_out[rows], lengths=case.lengths[rows]
        )
        assert_same_bits(alone.results("cpu")[:2], [out[rows], grad_x[rows]])


def channels_first(tensor):
    return tensor.mT.contiguous().mT if tensor.dim() == 3 else tensor


@endings
@pytest.mark.parametrize("activation", ["identity", "tanh"])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(("sentences", "words"), [(3, 5), (2, 70), (131, 23)])
def test_words_with_their_channels_first_give_the_same_bits(
    pool, activation, padded, sentences, words
):
    """The last shape is transposed a few sentences at a time."""
    lengths = [words - i % 3 * padded for i in range(sentences)]
    case = make_case(lengths, 140, 5, (3, 5), padded=padded, activation=activation)
    case = ending_in(pool, case, "valid")
    turned = case.map(channels_first)
    assert turned.x.stride(1) == 1
    assert_same_bits([turned.forward("cpu")], [case.forward("cpu")])
    assert_same_bits(turned.results("cpu"), case.results("cpu"))


@pytest.mark.parametrize("activation", ["identity", "tanh"])
def test_backward_checks_the_output_and_takes_it_with_its_channels_first(activation):
    case = make_case((9, 9), WIDE, padded=False)
    call = Call(Filters(case.weights, case.biases, Options(activation)), case.x, None, True)
    out, winner = cpu.conv_forward(call)

    def grad_x(out):
        return cpu.conv_backward(Backward(call, case.grad_out, out, winner, True, False))[0]

    assert_same_bits([grad_x(channels_first(out))], [grad_x(out)])
    with pytest.raises(ValueError, match=r"out has shape \(1, 9, 3\), but must be \(2, 9, 3\)"):
        grad_x(out[:1])


def test_threads_share_a_transposition(threads):
    case = make_case([40] * 400, 140, 2, (3,), padded=False)
    assert_same_bits([case.map(channels_first).forward("cpu")], [case.forward("cpu")])


@pytest.mark.parametrize("method", [nullcontext, directly])
@pytest.mark.parametrize("zeros", [slice(9, None), slice(0, 8), slice(3, 13), slice(None)])
def test_blocks_of_zeros_are_left_out_and_nothing_else_is(cpu_target, method, zeros):
    case = make_case((18, 18), WIDE, 20, padded=False, activation="identity")
    case.x[:, :, 0] = case.x[:, zeros] = 0
    if zeros.start == 9:
        case.x[1, 15, -1] = 5  # the last value of its block
    with method():
        assert_matches_reference(ending_in(None, case), cpu_target)


@endings
def test_gradcheck(pool):
    case = make_case((6, 0, 3), TOOM_COOK_FEATURES, 1, (7, 3), dtype=torch.float64)
    case = ending_in(pool, replace(case, x=case.x.nan_to_num())).with_grad()
    assert takes_toom_cook(case)

    def function(x, *parameters):
        return replace(case, x=x, weights=parameters[:2], biases=parameters[2:]).forward("cpu")

    assert gradcheck(function, case.leaves)


@endings
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("where", ["x", "weight", "grad_out"])
@pytest.mark.parametrize("method", [nullcontext, directly])
def test_non_finite_values_go_no_further_than_in_the_reference(pool, value, where, method):
    case = ending_in(pool, make_case((22, 3, 9), WIDE, 4, activation="identity"))
    {"x": case.x[0, 9], "weight": case.weights[2][1, 5], "grad_out": case.grad_out[0].view(-1)}[
        where
    ][0] = value
    with method():
        (out, *grads), (expected, *expected_grads) = case.results("cpu"), case.results("reference")
    torch.testing.assert_close(out, expected, equal_nan=True)
    assert where != "grad_out" or not grads[0].isfinite().all()
    for actual, right in zip(grads, expected_grads, strict=True):
        finite = right.isfinite()
        torch.testing.assert_close(actual[finite], right[finite], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [1e4, 1e37])
def test_a_huge_word_spoils_no_window_without_it(size):
    case = make_case((30, 8), WIDE, activation="identity")
    case.x[0, 13] *= size
    far = [t for t in range(30) if abs(t - 13) > 3]
    torch.testing.assert_close(case.forward("cpu")[0, far], case.forward("reference")[0, far])


@pytest.mark.parametrize("tied", [1, 40], ids=["one group", "every group"])
def test_a_tie_goes_to_the_first_width(tied):
    layer = hf.GroupCNN(WIDE, 40, (5, 3, 7), activation="identity", bias=False)
    with torch.no_grad():
        for conv in layer.convs[::2]:
            reach = conv.kernel_size[0] // 2 - 1
            conv.weight[:tied] = torch.nn.functional.pad(
                layer.convs[1].weight[:tied], (reach, reach)
            )
    _, winner = layer.winners(torch.randn(2, 3 if tied == 1 else 50, WIDE))
    assert not winner[:, :, :tied].any()


@pytest.mark.parametrize(
    "ids",
    [
        [1, 2, 3, *[0] * 20],
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6],
        [*range(1, 8)] * 9,
        [*range(1, 281), *range(1, 280)],
    ],
    ids=["padded with a token", "a phrase twice", "periodic", "repeated across segments"],
)
def test_the_first_of_equal_windows_takes_the_gradient(ids):
    case = make_case((len(ids),), WIDE, 24, (3, 5), activation="identity")
    case = ending_in("words", replace(case, x=case.x[:, ids]), "valid")
    with directly():
        expected = case.results("cpu")[1]
    torch.testing.assert_close(case.results("cpu")[1], expected)
    assert not expected[0, -1].any()  # each window that holds the last word has a twin before it


@pytest.mark.parametrize("pool", ["widths", None])
def test_a_window_of_zeros_passes_no_gradient_through_a_relu(pool):
    case = make_case((21, 21), WIDE, 3, (3,), activation="relu", bias=False, padded=False)
    case.x[0, 5:] = case.x[1, :18] = 0
    case = ending_in(pool, replace(case, grad_out=torch.ones_like(case.grad_out)))
    torch.testing.assert_close(case.results("cpu"), case.results("reference"))
    assert not case.forward("cpu")[0, 6:].any()
