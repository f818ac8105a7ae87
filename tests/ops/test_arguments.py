"""Bad arguments get an error that says what came and what was expected."""

import numpy as np
import pytest
import torch

import hmlgsn_fast as hf
from hmlgsn_fast.ops import dispatch
from hmlgsn_fast.ops.backends import cpu

from .harness import make_case

X, W, B = torch.ones(2, 4, 6), torch.ones(3, 6, 3), torch.ones(3)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"lengths": [4, 5]}, ValueError, r"lengths\[1\] is 5, but x has only 4 positions"),
        ({"lengths": [-1, 2]}, ValueError, r"lengths\[0\] is -1.*negative"),
        ({"lengths": [1, 2.5]}, ValueError, r"lengths\[1\] is 2.5.*whole"),
        ({"lengths": [1, float("nan")]}, ValueError, "whole"),
        ({"lengths": [1, 2, 3]}, ValueError, "2 sentences"),
        ({"lengths": torch.tensor([True, False])}, ValueError, "integers"),
        ({"lengths": ["a", "b"]}, ValueError, "integers"),
        ({"x": torch.ones(70, 4, 6), "lengths": [4] * 69 + [9]}, ValueError, r"lengths\[69\]"),
        ({"x": X[0]}, ValueError, "sentences, positions, features"),
        ({"x": X.long()}, TypeError, "float32"),
        ({"x": X.double()}, TypeError, "a parameter is torch.float32"),
        ({"x": X.numpy()}, TypeError, "must be a tensor"),
        ({"weights": [torch.ones(3, 6, 4)]}, ValueError, "width 4 is even"),
        ({"weights": []}, ValueError, "between 1 and 8"),
        ({"weights": [W] * 9}, ValueError, "between 1 and 8"),
        ({"weights": [W, W[:2]]}, ValueError, r"weights\[1\] has shape \(2, 6, 3\)"),
        ({"weights": [W[:, :5]]}, ValueError, r"\[groups, 6, width\]"),
        ({"weights": [W.to("meta")]}, ValueError, "a parameter is on meta"),
        ({"biases": [B, B]}, ValueError, "2 biases for 1 weights"),
        ({"biases": [B[:2]]}, ValueError, r"biases\[0\] has shape \(2,\)"),
        ({"activation": "gelu"}, ValueError, "choose one of 'tanh'"),
        ({"backend": "tpu"}, ValueError, "choose one of 'auto'"),
    ],
)
def test_the_function_refuses(backend, change, error, message):
    with pytest.raises(error, match=message):
        hf.multi_width_conv_max(**{"x": X, "weights": [W], "backend": backend} | change)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: hf.GroupCNN(6, widths=(3, 4)), ValueError, "even"),
        (lambda: hf.GroupCNN(6, widths=3), TypeError, "sequence"),
        (lambda: hf.GroupCNN(6)(X.mT), ValueError, "last dimension must be 6"),
        (lambda: hf.BiGRU(6, 0), ValueError, "hidden_size is 0"),
        (lambda: hf.BiGRU(6)(X, [5, 1]), ValueError, "only 4 positions"),
        (lambda: hf.HMLGSN(6.5), TypeError, "input_size must be an integer"),
        (lambda: hf.HMLGSN(6, dropout=1), ValueError, "dropout"),
        (lambda: hf.HMLGSN(6, cell="rnn"), ValueError, "cell is 'rnn'"),
        (lambda: hf.HMLGSN(6)(X, None, X[:1], None), ValueError, "xb has 1"),
        (lambda: hf.HMLGSN(6).encode_packed(X[0], [1, 2]), ValueError, "add up to 3"),
    ],
)
def test_the_modules_refuse(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "lengths",
    [
        (3, 1),
        np.array([1, 3], np.int32)[::-1],
        torch.tensor([3.0, 1.0]),
        torch.tensor([3, 0, 1])[::2],
        torch.tensor([3, 1], dtype=torch.uint8),
    ],
)
def test_lengths_in_any_usual_form(lengths):
    expected = hf.multi_width_conv_max(X, [W], lengths=torch.tensor([3, 1]))
    assert torch.equal(hf.multi_width_conv_max(X, [W], lengths=lengths), expected)


def test_available_backends_give_reasons():
    reasons = hf.available_backends()
    assert list(reasons) == ["cpu", "cuda", "triton", "reference"]
    assert reasons["cpu"] is reasons["reference"] is None
    assert torch.cuda.is_available() or reasons["cuda"]


def test_a_named_backend_never_falls_back():
    with pytest.raises(RuntimeError, match="backend 'cuda' cannot run on cpu"):
        hf.multi_width_conv_max(X, [W], backend="cuda")


@pytest.fixture
def no_extension(monkeypatch):
    monkeypatch.setattr(cpu, "IS_BUILT", False)
    monkeypatch.setattr(cpu, "_import_error", "no such module", raising=False)
    monkeypatch.setattr(dispatch, "_auto_choices", {})


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_a_drop_in_layer_warns_once_without_the_extension(no_extension, name):
    ours, theirs = (getattr(library, name)(4, 3) for library in (hf, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(5, 2, 4)
    with pytest.warns(UserWarning, match="no such module.*pip install") as caught:
        _, actual = ours(x), ours(x)
    assert len(caught) == 1
    torch.testing.assert_close(actual, theirs(x))


def test_enable_warns_once_without_the_extension(no_extension):
    gru, x = torch.nn.GRU(4, 3), torch.randn(5, 2, 4)
    with pytest.warns(UserWarning, match="no such module") as caught, hf.enable(), hf.enable():
        actual = gru(x)
    assert len(caught) == 1
    torch.testing.assert_close(actual, gru(x), rtol=0, atol=0)


def test_auto_warns_once_without_the_extension(no_extension):
    case = make_case()
    with pytest.warns(UserWarning, match="no such module.*pip install") as caught:
        _, actual = case.results("auto"), case.results("auto")
    assert len(caught) == 1
    torch.testing.assert_close(actual, case.results("reference"))


def test_the_environment_picks_the_instruction_set(monkeypatch):
    monkeypatch.setattr(cpu, "_chosen", None)
    monkeypatch.setenv("HMLGSN_ISA", "mmx")
    with pytest.raises(
        ValueError, match="HMLGSN_ISA is 'mmx', but this machine runs only baseline"
    ):
        hf.multi_width_conv_max(X, [W])
    monkeypatch.setenv("HMLGSN_ISA", "baseline")
    assert cpu.instruction_set() == "baseline"
