"""Each example's model learns, and learns the same after the swap."""

import runpy

import pytest

import hmlgsn_fast as hf
from tests.models import EXAMPLES


@pytest.mark.parametrize(
    ("name", "layer"),
    [("text_cnn", "ConvBank"), ("lstm_tagger", "LSTM"), ("gru_language_model", "GRU")],
)
def test_the_swap_leaves_every_loss_as_it_was(name, layer, monkeypatch):
    kind, calls = getattr(hf, layer), []
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda *args: calls.append(1) or forward(*args))
    names = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    before, after = names["before"], names["after"]
    assert len(calls) == len(after)
    assert before[-1] < before[0] / 2
    assert after == pytest.approx(before, abs=1e-4)
