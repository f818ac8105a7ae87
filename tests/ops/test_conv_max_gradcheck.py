"""Finite differences in float64, through the kernels that ship."""

from dataclasses import replace

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from .harness import fill_padding, make_case


def as_function(target, activation="tanh"):
    case = make_case((4, 0, 2), 3, 2, activation=activation, dtype=torch.float64)
    case = replace(case, x=fill_padding(case.x, case.lengths, 1.0)).to(target.device).with_grad()

    def function(x, *parameters):
        changed = replace(case, x=x, weights=parameters[:3], biases=parameters[3:])
        return changed.forward(target.backend)

    return function, case.leaves


@pytest.mark.parametrize("activation", ["tanh", "relu", "identity"])
def test_gradcheck(target, activation):
    assert gradcheck(*as_function(target, activation), fast_mode=target.slow)


def test_gradgradcheck(target):
    assert gradgradcheck(*as_function(target), fast_mode=target.slow)


@pytest.mark.parametrize("activation", ["tanh", "relu", "identity"])
def test_a_gradient_penalty_equals_the_references(target, activation):
    def penalty_gradients(backend):
        case = make_case(activation=activation, dtype=torch.float64).to(target.device).with_grad()
        loss = case.forward(backend).square().sum()
        grads = torch.autograd.grad(loss, case.leaves, create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in grads), case.leaves)

    torch.testing.assert_close(penalty_gradients(target.backend), penalty_gradients("reference"))
