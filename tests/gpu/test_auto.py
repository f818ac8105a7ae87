"""The self-check, and what "auto" makes of it, with plain torch standing in for GPU kernels."""

import warnings
from types import SimpleNamespace

import pytest
import torch

from hmlgsn_fast.ops import dispatch
from hmlgsn_fast.ops.backends import self_check
from hmlgsn_fast.ops.backends import torch as torch_backend

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def few_words(monkeypatch):
    """The stand-ins have no tiles to fill."""
    monkeypatch.setattr(self_check, "_LENGTHS", (40, 0, 2, 33, 1))


def stand_in(forward=lambda results: results, backward=lambda results: results, missing=None):
    """A backend that accumulates in float32 as the real ones do, with its results tampered with."""
    calls = []

    def conv_forward(call):
        x, filters = call.x, call.filters
        calls.append(x.dtype)
        weights, biases = ([t.float() for t in each] for each in (filters.weights, filters.biases))
        filters = filters._replace(weights=weights, biases=biases)
        out, winner = torch_backend.conv_forward(call._replace(x=x.float(), filters=filters))
        return forward((out.to(x.dtype), winner))

    return SimpleNamespace(
        unavailable=lambda device: missing,
        conv_forward=conv_forward,
        conv_backward=lambda *arguments: backward(torch_backend.conv_backward(*arguments)),
        calls=calls,
    )


def with_one(tensor, value):
    tensor.view(-1)[-1] = value
    return tensor


def crash(_):
    raise RuntimeError("ptxas failed\nno such instruction")


def wrong_in_bfloat16(results):
    return results[0].roll(1, 1) if results[0].dtype is torch.bfloat16 else results[0], results[1]


FAULTS = {
    "float32, the output": stand_in(forward=lambda r: (with_one(r[0], torch.nan), r[1])),
    "bfloat16, the output": stand_in(forward=wrong_in_bfloat16),
    "the winner": stand_in(forward=lambda r: (r[0], with_one(r[1], 1))),
    "the input's gradient": stand_in(backward=lambda r: (r[0] * 1.01, *r[1:])),
    "a weight's gradient": stand_in(backward=lambda r: (r[0], [w.flip(2) for w in r[1]], r[2])),
    "a bias's gradient": stand_in(backward=lambda r: (*r[:2], r[2][::-1])),
    "raised RuntimeError: no such instruction": stand_in(backward=crash),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_check_names_the_fault(fault):
    assert fault in self_check.mismatch(FAULTS[fault], CPU)


def test_the_check_ignores_the_callers_modes_and_keeps_the_random_state():
    before = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16), torch.device("meta"):
        assert self_check.mismatch(stand_in(), CPU) is None
    assert torch.equal(torch.get_rng_state(), before)


@pytest.fixture
def install(monkeypatch):
    """Puts stand-ins in the place of the GPU backends, and has their checks run on the CPU."""
    check, load = self_check.mismatch, dispatch.load
    monkeypatch.setattr(self_check, "mismatch", lambda kernels, device: check(kernels, CPU))
    monkeypatch.setattr(dispatch, "_auto_choices", {})

    def install(**modules):
        monkeypatch.setattr(dispatch, "load", lambda name: modules.get(name) or load(name))
        return modules.values()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield install


def test_cuda_comes_first_and_is_checked_once_for_each_device(install):
    cuda, triton = install(cuda=stand_in(), triton=stand_in())
    for device in (GPU, GPU, torch.device("cuda", 1)):
        assert dispatch.kernels("auto", device) is cuda
    assert cuda.calls == [torch.float32, torch.bfloat16] * 2
    assert triton.calls == []


def test_triton_stands_in_silently_for_a_missing_build(install):
    _, triton = install(cuda=stand_in(missing="not built"), triton=stand_in())
    assert dispatch.kernels("auto", GPU) is triton


def test_a_mismatch_warns_once_and_moves_on(install):
    _, triton = install(cuda=FAULTS["the winner"], triton=stand_in())
    with pytest.warns(UserWarning, match="'cuda' is not used.*the winner differs"):
        assert dispatch.kernels("auto", GPU) is triton
    assert dispatch.kernels("auto", GPU) is triton


def test_the_reference_comes_last_with_every_reason(install):
    install(cuda=stand_in(missing="not built"), triton=stand_in(forward=crash))
    with pytest.warns(UserWarning, match="'triton' is not used|reference is used") as caught:
        assert dispatch.kernels("auto", GPU) is torch_backend
    assert "not built" in str(caught[-1].message)
    assert "no such instruction" in str(caught[-1].message)
    assert dispatch.kernels("auto", GPU) is torch_backend


def test_a_backend_asked_for_by_name_is_not_replaced(install):
    cuda, _ = install(cuda=stand_in(forward=crash), triton=stand_in(missing="install it"))
    assert dispatch.kernels("cuda", GPU) is cuda
    with pytest.raises(RuntimeError, match="install it"):
        dispatch.kernels("triton", GPU)


def test_the_check_waits_for_the_end_of_a_capture(install, monkeypatch):
    cuda, triton = install(cuda=stand_in(forward=crash), triton=stand_in())
    with monkeypatch.context() as capturing:
        capturing.setattr(torch.cuda, "is_available", lambda: True)
        capturing.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        assert dispatch.kernels("auto", GPU) is cuda
    assert cuda.calls == []
    with pytest.warns(UserWarning, match="'cuda' is not used"):
        assert dispatch.kernels("auto", GPU) is triton


def test_the_check_waits_for_the_end_of_tracing(install):
    from torch._subclasses import FakeTensorMode

    cuda, _ = install(cuda=stand_in(), triton=stand_in())
    with FakeTensorMode():
        dispatch.kernels("auto", GPU)
    assert cuda.calls == []
    dispatch.kernels("auto", GPU)
    assert cuda.calls
