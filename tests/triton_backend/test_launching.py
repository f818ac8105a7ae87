"""The host's side: slots, tuning, and the reasons for which the backend does not run."""

import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hmlgsn_fast.ops.backends import triton as backend

from .tiles import kernels

triton = pytest.importorskip("triton")
launch, arrange_taps = kernels.launch, kernels.taps.arrange_taps
pytestmark = pytest.mark.skipif(launch.INTERPRETED, reason="TRITON_INTERPRET is set")


@given(st.lists(st.integers(0, 25).map(lambda reach: 2 * reach + 1), min_size=1, max_size=8))
def test_taps_keep_their_order_and_each_pass_fits_the_halo(widths):
    taps = arrange_taps(tuple(widths))
    placed = [
        (start + tap, tap - width // 2)
        for start, width in zip(taps.starts, widths, strict=True)
        for tap in range(width)
    ]
    slots = [slot for slot, _ in placed]
    assert slots == sorted(set(slots))
    assert slots[-1] < taps.slots
    for first in range(0, taps.slots, taps.per_pass):
        shifts = [shift for slot, shift in placed if first <= slot < first + taps.per_pass]
        assert max(shifts) - min(shifts) <= taps.halo


def test_the_papers_widths_take_one_pass():
    taps = arrange_taps((3, 5, 7))
    assert taps.slots == taps.per_pass == 16


@pytest.fixture
def tuned(monkeypatch):
    """A kernel whose tile 1 is slow, whose tile 2 does not fit, and whose tile 3 is quick."""
    state = SimpleNamespace(ran=[], capturing=False)

    def record(kernel, programs, *, SIZE, **options):
        if SIZE == 2:
            raise triton.OutOfResources(2, 1, "shared memory")
        state.ran.append(SIZE)

    monkeypatch.setattr(launch, "launch", record)
    monkeypatch.setattr(launch, "do_bench", lambda run, **_: run() or 1 / state.ran[-1])
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: state.capturing)
    kernel = launch.Tuned(
        None, {"half": [launch.tile(SIZE=n, warps=4, stages=2) for n in (1, 2, 3)]}
    )

    def call(positions, layer="paper"):
        state.ran.clear()
        kernel(launch.Job("half", layer, positions, 8), 1)
        return state.ran

    state.call = call
    return state


def test_only_the_first_large_call_of_a_layer_is_timed(tuned):
    assert tuned.call(launch.TUNE_FROM - 1) == [1]
    assert tuned.call(launch.TUNE_FROM) == [1, 3, 3]
    assert tuned.call(launch.TUNE_FROM * 7) == [3]
    assert tuned.call(launch.TUNE_FROM, layer="other") == [1, 3, 3]


def test_nothing_is_timed_during_a_capture(tuned):
    tuned.capturing = True
    assert tuned.call(launch.TUNE_FROM) == [1]
    tuned.capturing = False
    tuned.call(launch.TUNE_FROM)
    tuned.capturing = True
    assert tuned.call(launch.TUNE_FROM) == [3]


def test_cpu_tensors_need_the_interpreter():
    assert "TRITON_INTERPRET=1" in backend.unavailable(torch.device("cpu"))


@pytest.mark.parametrize(
    ("module", "reason"), [(None, "pip install"), (SimpleNamespace(__version__="3.5.1"), "too old")]
)
def test_a_missing_or_old_triton_is_explained(monkeypatch, module, reason):
    monkeypatch.setitem(sys.modules, "triton", module)
    assert reason in backend._cannot_import.__wrapped__()


@pytest.mark.parametrize(("capability", "runs"), [((7, 5), False), ((8, 0), True), ((10, 0), True)])
def test_the_gpu_must_be_ampere_or_newer(monkeypatch, capability, runs):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert (backend._cannot_compile_for.__wrapped__(torch.device("cuda", 0)) is None) == runs
