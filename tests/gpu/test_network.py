"""The whole network on a GPU."""

import copy
import warnings
from types import SimpleNamespace

import pytest
import torch

import hmlgsn_fast as hf
from hmlgsn_fast.ops import dispatch, torch_state
from hmlgsn_fast.ops.backends import cudnn, self_check
from hmlgsn_fast.ops.lengths import checked_lengths, checked_unpadded_lengths, unpad

# Not those of tests/models.py, which needs the packages that read text.
VARIANTS = {
    "paper": {},
    "mean-and-residual": {"pooling": "mean", "residual": True, "metric": "cosine"},
    "one-way-gru": {"bidirectional": False},
    "lstm": {"cell": "lstm", "bidirectional": False},
    "signed-gate": {"pooling": "signed-gate"},
    "bi-lstm": {"cell": "lstm", "pooling": "mean"},
    "paper-gru": {"cell": "paper-gru"},
    "no-convolution": {"groups": 0},
    "no-recurrence": {"cell": "none", "residual": True},
}


def network_and_pairs(device, backend="auto", dtype=torch.float32, variant="paper"):
    torch.manual_seed(0)
    net = hf.HMLGSN(24, dropout=0.0, backend=backend, **VARIANTS[variant]).to(device, dtype)
    sides = [(torch.randn(6, words, 24), torch.randint(words + 1, (6,))) for words in (9, 14)]
    return net, [t for x, lengths in sides for t in (x.to(device, dtype), lengths.to(device))]


def scores_and_gradients(net, pairs):
    scores = net(*pairs)
    return [scores.detach(), *torch.autograd.grad(scores.sum(), list(net.parameters()))]


def test_each_backend_passes_its_self_check(gpu, backend):
    assert self_check.mismatch(dispatch.kernels(backend, gpu), gpu) is None
    for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
        assert cudnn.mismatch(gpu, dtype, fused=backend == "cuda") is None


def test_auto_takes_the_first_backend_that_is_available(gpu):
    order = ("cuda", "triton") if gpu.type == "cuda" else ("cpu",)
    first = next(name for name in order if hf.available_backends()[name] is None)
    assert dispatch.kernels("auto", gpu) is dispatch.kernels(first, gpu)


@pytest.mark.parametrize("training", [True, False])
def test_scores_and_gradients_are_the_cpus(gpu, backend, training):
    net, pairs = network_and_pairs(gpu, backend, torch.float64)
    expected = scores_and_gradients(*network_and_pairs("cpu", "reference", torch.float64))
    actual = scores_and_gradients(net.train(training), pairs)
    torch.testing.assert_close(actual, expected, check_device=False)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_padded_and_packed_is_the_cpus(gpu, variant):
    def results(net, pairs):
        packed = net.encode_packed(unpad(*pairs[:2]), pairs[1].tolist())
        return [packed.detach(), *scores_and_gradients(net, pairs)]

    actual = results(*network_and_pairs(gpu, "auto", torch.float64, variant))
    expected = results(*network_and_pairs("cpu", "reference", torch.float64, variant))
    torch.testing.assert_close(actual, expected, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("variant", ["paper", "one-way-gru", "lstm", "bi-lstm"])
def test_cudnn_finds_the_weights_flat(gpu, dtype, variant):
    net, pairs = network_and_pairs(gpu, dtype=dtype, variant=variant)
    if gpu.type == "cuda":
        assert cudnn._fill_one_buffer(net.rnn.weights[:4])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "RNN module weights are not part")
        for model in (net, copy.deepcopy(net)):
            assert all(result.isfinite().all() for result in scores_and_gradients(model, pairs))


def test_a_step_never_waits_for_the_gpu(gpu, backend, forbid_synchronising):
    net, pairs = network_and_pairs(gpu, backend)
    scores_and_gradients(net, pairs)
    forbid_synchronising()
    scores_and_gradients(net, pairs)


def test_a_graph_replays_a_step(gpu, backend, capture):
    net, pairs = network_and_pairs(gpu, backend)
    replay = capture(lambda: scores_and_gradients(net, pairs))
    for tensor in pairs[:2]:
        tensor.copy_(tensor.roll(1, 0))
    # cuDNN does not promise the same bits on the capture's stream as on another.
    torch.testing.assert_close(replay(), scores_and_gradients(net, pairs))


@pytest.mark.parametrize("lengths", [[2, 1], torch.tensor([2, 1])], ids=["list", "tensor"])
def test_a_capture_refuses_lengths_on_the_host(monkeypatch, lengths):
    x = SimpleNamespace(shape=(2, 3, 4), is_cuda=True)
    assert checked_lengths(lengths, x).tolist() == [2, 1]
    monkeypatch.setattr(torch_state, "is_capturing", lambda: True)
    for check in (checked_lengths, checked_unpadded_lengths):
        with pytest.raises(RuntimeError, match="cannot capture lengths that are on the host"):
            check(lengths, x)
    assert checked_lengths(lengths, torch.ones(x.shape)).tolist() == [2, 1]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(gpu, backend, dtype):
    net, pairs = network_and_pairs(gpu, backend)
    expected = net(*pairs)
    with torch.autocast(gpu.type, dtype):
        scores = net(*pairs)
    scores.sum().backward()
    torch.testing.assert_close(scores.float(), expected, rtol=0, atol=torch.finfo(dtype).eps)
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


@pytest.mark.slow
def test_compiled_whole(gpu):
    net, pairs = network_and_pairs(gpu, dtype=torch.float64)
    compiler = "inductor" if gpu.type == "cuda" else "aot_eager"
    compiled = torch.compile(net, fullgraph=True, dynamic=True, backend=compiler)
    expected = scores_and_gradients(net, pairs)
    torch.testing.assert_close(scores_and_gradients(compiled, pairs), expected)
