"""The operator under torch's compilers and function transforms."""

from dataclasses import replace

import pytest
import torch

from .harness import assert_same_bits, fill_padding, make_case


@pytest.fixture
def case(target):
    return make_case(dtype=torch.float64).to(target.device)


def loss_of(case, backend):
    def loss(x, weights, lengths):
        return replace(case, x=x, weights=weights, lengths=lengths).forward(backend).square().sum()

    return loss


def test_opcheck(target, case):
    if target.slow:
        pytest.skip("too slow without real kernels")
    case = replace(case, x=fill_padding(case.x, case.lengths, 0.0)).with_grad()
    lengths = case.lengths.to(target.device)
    arguments = (
        case.x,
        case.weights,
        case.biases,
        lengths,
        "tanh",
        "widths",
        "same",
        target.backend,
    )
    report = torch.library.opcheck(torch.ops.hmlgsn.conv.default, arguments)
    assert set(report.values()) == {"SUCCESS"}


def test_func_grad(target, case):
    actual, expected = (
        torch.func.grad(loss_of(case, backend), (0, 1))(case.x, case.weights, case.lengths)
        for backend in (target.backend, "reference")
    )
    torch.testing.assert_close(actual, expected)


def test_gradients_per_sentence_through_vmap(target, case):
    def per_sentence(backend):
        gradient = torch.func.vmap(torch.func.grad(loss_of(case, backend), 1), (0, None, 0))
        return gradient(case.x[:, None], case.weights, case.lengths[:, None])

    torch.testing.assert_close(per_sentence(target.backend), per_sentence("reference"))


def test_vmap_over_weights(target, case):
    ensemble = [torch.stack([weight, -weight], dim=1) for weight in case.weights]
    actual, expected = (
        torch.func.vmap(loss_of(case, backend), (None, 1, None))(case.x, ensemble, case.lengths)
        for backend in (target.backend, "reference")
    )
    torch.testing.assert_close(actual, expected)


def test_forward_mode(target, case):
    def derivative(backend):
        def of_x(x):
            return replace(case, x=x).forward(backend)

        return torch.func.jvp(of_x, (case.x,), (torch.ones_like(case.x),))

    torch.testing.assert_close(derivative(target.backend), derivative("reference"))


def test_batched_gradients(target, case):
    case = case.with_grad()
    grad_outs = torch.stack([case.grad_out, 2 * case.grad_out]).detach()
    actual, expected = (
        torch.autograd.grad(case.forward(backend), case.leaves, grad_outs, is_grads_batched=True)
        for backend in (target.backend, "reference")
    )
    torch.testing.assert_close(actual, expected)


def test_lazily_negated_and_zero_tensors(target, case):
    negated = replace(case, x=torch.complex(case.x, -case.x).conj().imag)
    torch.testing.assert_close(negated.forward(target.backend), case.forward(target.backend))
    case = case.with_grad()
    torch.sgn(case.forward(target.backend)).sum().backward()
    assert not case.weights[0].grad.any()


def test_the_released_operators_still_run(target, case):
    expected, case = case.results(target.backend), case.with_grad()
    rest = (case.lengths.to(target.device), "tanh", target.backend)
    out, _ = torch.ops.hmlgsn.conv_max(case.x, case.weights, case.biases, *rest)
    assert_same_bits([out, *torch.autograd.grad(out, case.leaves, case.grad_out)], expected)
