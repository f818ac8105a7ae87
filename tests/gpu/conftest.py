"""The GPU that these tests run on.

With HMLGSN_REHEARSE=1 the CPU stands in for it, and mocks with torch's signatures for streams and
graphs. That says nothing of the kernels: it finds mistakes in the tests before a GPU is paid for.
"""

import os
from contextlib import nullcontext
from unittest import mock

import pytest
import torch

import hmlgsn_fast
from hmlgsn_fast.ops.backends import cpu

REHEARSING = os.environ.get("HMLGSN_REHEARSE") == "1"

_STOOD_IN_FOR = ("Stream", "current_stream", "CUDAGraph", "set_sync_debug_mode", "_sleep")


@pytest.fixture
def gpu(monkeypatch):
    """The device, with TF32 off."""
    if REHEARSING:
        monkeypatch.setattr(cpu.native(), "direct", True)  # Toom-Cook's sums are not exact.
        stream = mock.Mock(spec=["wait_stream", "synchronize"])
        for name in _STOOD_IN_FOR:
            stand_in = mock.create_autospec(getattr(torch.cuda, name))
            if name.lower().endswith("stream"):
                stand_in.return_value = stream
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(torch.cuda, "stream", lambda stream: nullcontext())
        monkeypatch.setattr(torch.cuda, "graph", lambda graph, stream=None: nullcontext())
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.device("cpu" if REHEARSING else "cuda:0")
    if not REHEARSING:
        torch.cuda.empty_cache()


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return torch.device("cpu") if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(params=["triton"] if REHEARSING else ["cuda", "triton"])
def backend(request, gpu):
    if REHEARSING:
        return "cpu"  # Under the name that tools/gpu_check.py selects.
    if reason := hmlgsn_fast.available_backends()[request.param]:
        pytest.skip(reason)
    return request.param


@pytest.fixture
def capture(gpu):
    """`capture(work)` records `work` in a CUDA graph, and returns a function that replays it."""

    def record(work):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            work()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = work()

        def replay():
            graph.replay()
            return work() if REHEARSING else results

        return replay

    return record


@pytest.fixture
def forbid_synchronising(gpu):
    """Once called, torch raises where it would wait for the GPU."""
    yield lambda: torch.cuda.set_sync_debug_mode("error")
    torch.cuda.set_sync_debug_mode("default")
