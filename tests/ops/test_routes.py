"""Every route to the kernels gives the same bits and errors, and obeys the same settings."""

import sys
from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import hmlgsn_fast as hf
from hmlgsn_fast.ops import route
from hmlgsn_fast.ops.backends import cpu
from tests.nn.test_accelerate import kernels_run_by
from tests.nn.test_hmlgsn import make_network

from ..targets.cpu import native_module
from .harness import assert_same_bits, make_case, misaligned

pytestmark = pytest.mark.usefixtures("cpu_target")

LAYERS = {
    "GroupCNN": lambda: hf.GroupCNN(6, 3),
    "ConvBank": lambda: hf.ConvBank(6, 3),
    "ConvBank, no pool": lambda: hf.ConvBank(6, 3, padding="same", pool=None),
    "BiGRU": lambda: hf.BiGRU(6, 3),
    "encoder": make_network,
    "one-way LSTM encoder": lambda: make_network(cell="lstm", bidirectional=False),
    "paper's encoder": lambda: make_network(cell="paper-gru", pooling="mean"),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    torch.manual_seed(0)
    return LAYERS[request.param]()


def call(layer, *arguments):
    return tree_leaves(getattr(layer, "encode", layer)(*arguments))


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


@contextmanager
def without_dlpack():
    native_module().use_dlpack(False)
    try:
        yield
    finally:
        native_module().use_dlpack(True)


ROUTES = {"kernel": torch.no_grad, "function": nullcontext, "operator": Watching}
routes = pytest.mark.parametrize("way", ROUTES.values(), ids=ROUTES)


def time_major(x):
    return x.transpose(0, 1).contiguous().transpose(0, 1)


def test_what_chooses_each_route():
    x, seen = torch.ones(2, requires_grad=True), []
    for name, way in ROUTES.items():
        with way():
            assert route.choose([x]).way == name
    assert route.choose([torch.complex(x, x).conj().imag]).way == route.OPERATOR
    torch.vmap(lambda x: seen.append(route.choose([x]).way) or x)(x)
    assert seen == [route.TORCH]


@pytest.mark.parametrize("layout", [torch.clone, misaligned, time_major])
@pytest.mark.parametrize("lengths", [(5, 0, 1, 7), (30, 2, 41), (0, 0)])
def test_all_give_the_same_bits(layer, layout, lengths):
    def results(x, ends):
        outputs = call(layer, x, ends)
        return [*outputs, *torch.autograd.grad(outputs[0].sin().sum(), list(layer.parameters()))]

    case = make_case(lengths, positions=41)
    for x, ends in [(layout(case.x), case.lengths), (case.x.nan_to_num(), None)]:
        expected = results(x, ends)
        for way in (Watching, without_dlpack):
            with way():
                assert_same_bits(results(x, ends), expected)
        with torch.no_grad():
            inferred = call(layer, x, ends)
        assert_same_bits(inferred, expected[: len(inferred)])


@routes
@pytest.mark.parametrize(
    ("shape", "lengths", "message"),
    [
        ((2, 4, 6), [5, 1], "only 4 positions"),
        ((2, 4, 6), [-1, 1], "negative"),
        ((2, 4, 6), [1], "2 sentences"),
        ((2, 4, 6), 1, "2 sentences"),
        ((2, 4, 6), [[1], [1]], "2 sentences"),
        ((2, 4, 7), [1, 1], "must be 6"),
        ((2, 6), [1, 1], "sentences, positions, features"),
    ],
)
def test_all_give_the_same_errors(layer, way, shape, lengths, message):
    with way(), pytest.raises(ValueError, match=message):
        call(layer, torch.ones(shape), torch.tensor(lengths))


def test_a_compiled_layer_keeps_its_kernels(layer):
    torch.compiler.reset()
    case, run = make_case(), getattr(layer, "encode", layer)
    compiled = torch.compile(run, backend="aot_eager", fullgraph=True)
    eager = kernels_run_by(lambda: run(case.x, case.lengths))
    with torch.no_grad():
        compiled(case.x, case.lengths)
    recorded = kernels_run_by(lambda: compiled(case.x, case.lengths))
    assert eager
    assert [name for name in recorded if name.endswith("_forward")] == eager


def entries(net):
    ids, table = torch.randint(5, (20, 7)), torch.randn(5, 6)
    return [
        lambda: net.encode(table[ids]),
        lambda: net.encode_packed(table[ids[0]], [3, 4]),
        lambda: net.encode_ids(ids, None, table),
    ]


@routes
@pytest.mark.parametrize("name", ["cnn", "rnn"])
def test_all_obey_a_childs_backend(way, name):
    net = make_network()
    net.get_submodule(name).backend = "cuda"
    for run in entries(net):
        with way(), pytest.raises(RuntimeError, match="backend 'cuda' cannot run on cpu"):
            run()
    net.get_submodule(name).backend = "reference"
    kernel = "conv_forward" if name == "cnn" else "rnn_forward"
    for run in entries(net):
        with way(), mock.patch.object(cpu, kernel, None):
            assert run().isfinite().all()


@routes
def test_all_obey_a_global_hook(way):
    net, seen = make_network(), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        for run in entries(net):
            with way():
                run()
    assert seen == 3 * [*net.cnn.convs, net.cnn, net.rnn]


@pytest.mark.parametrize("training", [False, True])
def test_encode_with_gradients_makes_few_python_calls(training):
    net, x, lengths, calls = (
        hf.HMLGSN(6).train(training),
        torch.ones(2, 4, 6),
        torch.tensor([4, 1]),
        [],
    )
    net.encode(x, lengths)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        assert net.encode(x, lengths).requires_grad
    finally:
        sys.setprofile(None)
    assert 0 < len(calls) <= 60, calls
