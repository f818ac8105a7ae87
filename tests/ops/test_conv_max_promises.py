"""What every backend promises about padding, ties, NaN, precision and repeatability."""

from dataclasses import replace

import pytest
import torch

import hmlgsn_fast as hf

from .harness import assert_accurate, assert_same_bits, fill_padding, make_case

NON_FINITE = [float("nan"), float("inf"), float("-inf")]


def test_padding_is_never_read_and_comes_out_zero(target):
    case = make_case(positions=9).to(target.device)
    filled = {
        name: fill_padding(getattr(case, name), case.lengths, 7.0) for name in ("x", "grad_out")
    }
    results = case.results(target.backend)
    assert_same_bits(results, replace(case, **filled).results(target.backend))
    for values in results[:2]:
        assert torch.equal(values, fill_padding(values, case.lengths, 0.0))


def test_a_sentence_does_not_depend_on_its_batch(target):
    case = make_case((11, 2, 0, 30, 6, 20), 40, 16).to(target.device)
    out, grad_x, *_ = case.results(target.backend)
    for i in (1, 3, 4):
        part = (slice(i, i + 1), slice(int(case.lengths[i])))
        alone = replace(case, x=case.x[part], grad_out=case.grad_out[part], lengths=None)
        assert_same_bits(alone.results(target.backend)[:2], [out[part], grad_x[part]])


@pytest.mark.parametrize("widths", [(3, 5, 7), (7, 3, 5), (3, 3)])
def test_a_tie_goes_to_the_first_width(target, widths):
    case = make_case((6, 2), 4, 5, widths, activation="identity", bias=False)
    # Small integers sum exactly in any order, and only the middle tap counts.
    middle = (case.weights[0][:, :, :1] * 8).round()
    weights = [torch.nn.functional.pad(middle, (k // 2, k // 2)) for k in widths]
    grad_out = torch.ones_like(case.grad_out)
    case = replace(case, x=(case.x * 2).round(), weights=weights, grad_out=grad_out)
    results = [result.cpu() for result in case.to(target.device).results(target.backend)]
    assert_same_bits(results, case.results("reference"))
    assert results[2].any()
    assert not any(grad.any() for grad in results[3:])


def assert_same_outputs(case, target):
    actual = case.to(target.device).forward(target.backend).cpu()
    torch.testing.assert_close(actual, case.forward("reference"), equal_nan=True)


@pytest.mark.parametrize("value", NON_FINITE)
@pytest.mark.parametrize("activation", ["tanh", "relu", "identity"])
def test_a_non_finite_word_reaches_only_its_windows(target, value, activation):
    case = make_case((12, 3, 5), activation=activation)
    case.x[0, 4, 2] = case.x[1, 2, 5] = value
    assert_same_outputs(case, target)


@pytest.mark.parametrize("value", NON_FINITE)
def test_a_non_finite_parameter_reaches_only_its_group(target, value):
    case = make_case(groups=4)
    case.weights[1][0, 2, 0] = case.weights[2][1, 5, 6] = case.biases[0][2] = value
    assert_same_outputs(case, target)


def test_nan_reaches_no_gradient_that_it_spares_in_the_reference(target):
    case = make_case((20, 6))
    case.x[0, 2, 1] = float("nan")
    results = case.to(target.device).results(target.backend)
    assert results[1].isnan().any()
    for actual, expected in zip(results, case.results("reference"), strict=True):
        finite = expected.isfinite()
        torch.testing.assert_close(actual.cpu()[finite], expected[finite])


def test_a_weight_changed_in_place_is_seen(target):
    case = make_case().to(target.device)
    before = case.forward(target.backend)
    case.weights[1].data.mul_(-2)
    case.biases[0].data.add_(1)
    after = case.forward(target.backend)
    assert not torch.equal(before, after)
    assert_same_bits([after], [case.map(torch.clone).forward(target.backend)])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_types_accumulate_in_float32(target, dtype):
    # In its own type this sum would stall at 1, since each later term is below the last place.
    x = torch.full((1, 1, 257), torch.finfo(dtype).eps / 4, dtype=dtype, device=target.device)
    x[0, 0, 0] = 1
    weights = [x.new_ones(1, 257, 1)]
    out = hf.multi_width_conv_max(x, weights, activation="identity", backend=target.backend)
    assert out.item() == 1 + 64 * torch.finfo(dtype).eps


def test_autocast(target):
    case = make_case(dtype=torch.bfloat16)
    with torch.autocast(target.device, torch.bfloat16):
        out, *grads = case.to(target.device, torch.float32).results(target.backend)
    assert out.dtype == torch.bfloat16
    assert {grad.dtype for grad in grads} == {torch.float32}
    expected = case.to(torch.float64).results("reference"), case.results("reference")
    for actual, exact, rounded in zip([out, *grads], *expected, strict=True):
        assert_accurate(actual.bfloat16(), exact, rounded)


def test_the_same_inputs_give_the_same_bits(target):
    sentences, repeats = (6, 2) if target.slow else (90, 30)
    case = make_case([(7 * i) % 23 for i in range(sentences)], 100, 16).to(target.device)
    first = case.results(target.backend)
    for _ in range(repeats):
        assert_same_bits(case.results(target.backend), first)


def test_backward_keeps_only_the_output_and_a_byte_for_each_value(target):
    case = make_case().to(target.device).with_grad()
    lengths, saved = case.lengths.to(target.device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        out = replace(case, lengths=lengths).forward(target.backend)
    inputs = {tensor.data_ptr() for tensor in (*case.leaves, lengths)}
    kept = sum(tensor.nbytes for tensor in saved if tensor.data_ptr() not in inputs)
    assert kept == out.nbytes + out.numel()
