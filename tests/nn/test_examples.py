"""Each example's model learns, and learns the same on the kernels."""

import runpy
from functools import partial

import pytest
import torch

import hmlgsn_fast as hf
from tests.models import EXAMPLES

from .test_accelerate import kernels_run_by


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        pytest.param(
            "text_cnn",
            "conv1d_backward",
            marks=pytest.mark.skipif(torch.__version__ < "2.13", reason="needs torch 2.13"),
        ),
        *((name, "rnn_backward") for name in ("lstm_tagger", "language_model", "agent")),
    ],
)
def test_the_kernels_leave_every_loss_as_it_was(name, kernel):
    length = {"language_model": "epochs", "agent": "episodes"}.get(name, "steps")
    names = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    before, others = names["before"], [names[key] for key in ("after", "fused") if key in names]
    assert before[-1] < before[0] / 2
    for losses in others:
        assert losses == pytest.approx(before, abs=1e-4)
    one_step = partial(names["train"], **{length: 1})
    with hf.enable():
        assert f"hmlgsn::{kernel}" in kernels_run_by(one_step, grad=True)
