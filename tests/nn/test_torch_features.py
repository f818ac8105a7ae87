"""The modules among torch's other features."""

import copy
import pickle

import pytest
import torch
import torch.distributed as dist
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import hmlgsn_fast as hf
from tests.ops.harness import make_case

from .test_hmlgsn import make_network


def pair(left=(5, 0, 1, 7), right=(2, 9, 4, 3)):
    a, b = make_case(left), make_case(right, seed=1)
    return a.x, a.lengths, b.x, b.lengths


def score_and_gradients(run, net, inputs):
    scores = run(*inputs)
    return scores, torch.autograd.grad(scores.sum(), list(net.parameters()))


@pytest.mark.slow
def test_compiles_whole_and_once_for_all_shapes():
    net, counter = make_network(), CompileCounterWithBackend("inductor")
    compiled = torch.compile(net, fullgraph=True, dynamic=True, backend=counter)
    for inputs in (pair(), pair((11, 3, 2), (1, 1, 13))):
        actual, expected = (score_and_gradients(run, net, inputs) for run in (compiled, net))
        torch.testing.assert_close(actual, expected)
    assert counter.frame_count == 1
    with pytest.raises(ValueError, match=r"lengths\[0\] is 99"):
        compiled(inputs[0], torch.tensor([99, 1, 1]), *inputs[2:])


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize(
    "options",
    [{"pooling": "mean", "residual": True}, {"cell": "lstm"}, {"pooling": "signed-gate"}],
    ids=str,
)
def test_variants_compile_whole(backend, options):
    torch.compiler.reset()
    net, inputs = make_network(backend=backend, **options), pair((2, 0), (1, 3))
    compiled = torch.compile(net, fullgraph=True, dynamic=True, backend="eager")
    torch.testing.assert_close(*(score_and_gradients(run, net, inputs) for run in (compiled, net)))


def test_export():
    net = make_network()
    program = torch.export.export(net, pair())
    assert "hmlgsn.conv." in str(program)
    torch.testing.assert_close(program.module()(*pair()), net(*pair()))


@pytest.mark.parametrize("options", [{}, {"backend": "reference"}, {"cell": "lstm"}], ids=str)
def test_gradients_per_pair_through_func(options):
    net, inputs = make_network(**options), pair()

    def score(weights, *one_pair):
        return torch.func.functional_call(net, weights, tuple(t[None] for t in one_pair))[0]

    weights = dict(net.named_parameters())
    grads = torch.func.vmap(torch.func.grad(score), (None, 0, 0, 0, 0))(weights, *inputs)
    for i in range(4):
        _, expected = score_and_gradients(net, net, [t[i : i + 1] for t in inputs])
        torch.testing.assert_close([grad[i] for grad in grads.values()], list(expected))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copies_are_equal_and_apart(duplicate):
    net = make_network()
    expected, twin = net(*pair()), duplicate(net)
    net.rnn.weight_ih_l0.data.zero_()
    assert torch.equal(twin(*pair()), expected)


def test_autocast_inference_mode_checkpointing_and_meta():
    net = make_network()
    expected = score_and_gradients(net, net, pair())
    with torch.autocast("cpu", torch.bfloat16):
        lowered = score_and_gradients(net, net, pair())
    torch.testing.assert_close(
        lowered[0], expected[0], rtol=torch.finfo(torch.bfloat16).eps, atol=0
    )
    with torch.inference_mode():
        assert torch.equal(net(*pair()), expected[0])
    again = score_and_gradients(
        lambda *args: checkpoint(net, *args, use_reentrant=False), net, pair()
    )
    torch.testing.assert_close(again, expected, rtol=0, atol=0)
    assert net.to("meta").encode(torch.empty(3, 4, 6, device="meta"), [4, 1, 0]).shape == (3, 10)


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    net = make_network()
    _, expected = score_and_gradients(net, net, pair())
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(net)
        for _ in range(2):  # the second pass fails if the first left a parameter out
            net.zero_grad()
            wrapped(*pair()).sum().backward()
    finally:
        dist.destroy_process_group()
    torch.testing.assert_close([parameter.grad for parameter in net.parameters()], list(expected))


def test_forked_data_loader_workers_after_the_threads_have_run():
    net, x = hf.HMLGSN(300).eval().requires_grad_(False), torch.randn(2, 64, 10, 300)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = [net.encode(batch) for batch in x]
        options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
        actual = list(DataLoader(x, batch_size=None, collate_fn=net.encode, **options))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
