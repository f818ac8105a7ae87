"""Each example's model learns, and learns the same on the kernels."""

import runpy

import pytest

from tests.models import EXAMPLES
from tests.native import native_copy


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("text_cnn", "conv_backward"),
        *((name, "rnn_backward") for name in ("lstm_tagger", "language_model", "agent")),
    ],
)
def test_the_kernels_leave_every_loss_as_it_was(name, kernel, monkeypatch):
    calls, run = [], getattr(native := native_copy(monkeypatch), kernel)
    setattr(native, kernel, lambda *arguments: calls.append(1) or run(*arguments))
    names = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    before, others = names["before"], [names[key] for key in ("after", "fused") if key in names]
    assert len(calls) >= len(others) * len(before)
    assert before[-1] < before[0] / 2
    for losses in others:
        assert losses == pytest.approx(before, abs=1e-4)
