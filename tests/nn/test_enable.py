"""`hf.enable()`: torch's own layers run on the kernels, and torch's tools see nothing of it."""

import copy
import io
import logging
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional
from torch.nn.utils.rnn import pack_sequence
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

import hmlgsn_fast as hf
from tests.ops.harness import assert_accurate, assert_same_bits

from .test_accelerate import kernels_run_by

pytestmark = [
    pytest.mark.filterwarnings(
        "ignore::DeprecationWarning",
        "ignore::FutureWarning",
        "ignore::torch.jit.TracerWarning",
        "ignore:Using padding='same' with even kernel",
        "ignore:LSTM with projections",
    ),
]


@pytest.fixture(autouse=True)
def _seeded_and_left_off():
    torch.manual_seed(0)
    yield
    hf.disable()


class Subclass(nn.LSTM):
    def forward(self, x):
        return super().forward(pack_sequence([x[:2, 0], x[:, 1]], enforce_sorted=False))[0].data


WORDS = (16, 192, 20)
SERVED = {
    "GRU": lambda: (nn.GRU(4, 5, 2, batch_first=True, bidirectional=True), (3, 6, 4)),
    "LSTM": lambda: (nn.LSTM(4, 5, 2, bias=False, dropout=0.3), (3, 6, 4)),
    "packed": lambda: (Subclass(4, 5, bidirectional=True), (3, 2, 4)),
    "GRUCell": lambda: (nn.GRUCell(4, 5), (3, 4)),
    "LSTMCell": lambda: (nn.LSTMCell(4, 5), (3, 4)),
    "cell, unbatched, no bias": lambda: (nn.LSTMCell(4, 5, bias=False), (4,)),
    "Conv1d": lambda: (nn.Conv1d(192, 64, 4), WORDS),
    "Conv1d, same": lambda: (nn.Conv1d(192, 64, 4, padding="same", bias=False), WORDS),
    "Conv1d, padded to its length": lambda: (nn.Conv1d(192, 64, 5, padding=2), WORDS),
    "Conv1d, padded wide": lambda: (nn.Conv1d(192, 64, 4, padding=4), WORDS),
    "Conv1d, the paper's": lambda: (nn.Conv1d(300, 16, 5, padding="same"), (24, 300, 20)),
    "Conv1d, unbatched": lambda: (nn.Conv1d(192, 64, 4), (192, 300)),
    "Conv2d": lambda: (nn.Conv2d(1, 64, (3, 192)), (16, 1, 20, 192)),
    "Conv2d, padded": lambda: (nn.Conv2d(1, 64, (4, 192), padding=(3, 0)), (16, 1, 20, 192)),
    "Conv1d, strided": lambda: (nn.Conv1d(192, 64, 4, stride=2), WORDS),
    "Conv1d, dilated": lambda: (nn.Conv1d(192, 64, 4, dilation=2), WORDS),
    "Conv1d, in groups": lambda: (nn.Conv1d(192, 64, 4, groups=2), WORDS),
    "Conv1d, tiny": lambda: (nn.Conv1d(2, 3, 3), (2, 2, 9)),
    "ConvTranspose1d": lambda: (nn.ConvTranspose1d(192, 64, 4, 2, 1), WORDS),
    "Conv2d, 1 x 1": lambda: (nn.Conv2d(24, 40, 1), (2, 24, 7, 9)),
    "Conv2d, over bands": lambda: (nn.Conv2d(2, 40, (13, 5), padding=(0, 2)), (2, 2, 13, 50)),
}
LEFT = {
    "along one axis": lambda: (nn.Conv2d(3, 8, 3), (2, 3, 9, 9)),
    "not a convolution along": lambda: (nn.Conv2d(1, 64, (3, 192), padding=1), (16, 1, 20, 192)),
    "not a convolution": lambda: (nn.Conv3d(3, 8, 1), (2, 3, 4, 4, 4)),
    "channels-last": lambda: (
        nn.Conv2d(3, 8, (1, 2)).to(memory_format=torch.channels_last),
        (2, 3, 1, 9),
    ),
    "nor float64": lambda: (nn.Conv1d(4, 5, 3, dtype=torch.bfloat16), (3, 4, 6)),
    "projections": lambda: (nn.LSTM(4, 5, proj_size=2), (3, 6, 4)),
}


def skip_if_not_served(layer):
    if "Conv" in type(layer).__name__ and torch.__version__ < "2.13":
        pytest.skip("serving convolutions needs torch 2.13")


def results(layer, x, dtype=None):
    layer = copy.deepcopy(layer).to(dtype)
    x = x.to(next(layer.parameters()).dtype, copy=True).requires_grad_()
    torch.manual_seed(1)
    outputs = tree_leaves(layer(x))
    loss = sum(out.sin().sum() for out in outputs)
    return [*outputs, *torch.autograd.grad(loss, [x, *layer.parameters()])]


@pytest.mark.parametrize("name", SERVED)
def test_it_serves_torchs_layers_with_their_values_and_strides(name):
    layer, shape = SERVED[name]()
    skip_if_not_served(layer)
    x = torch.randn(shape)
    exact, rounded = results(layer, x, torch.float64), results(layer, x)
    with hf.enable():
        actual = results(layer, x)
        assert kernels_run_by(lambda: layer(x))
        with torch.inference_mode():
            assert kernels_run_by(lambda: layer(x))
    for values in zip(actual, exact, rounded, strict=True):
        assert_accurate(*values)
    assert actual[0].stride() == rounded[0].stride()
    assert not kernels_run_by(lambda: layer(x))


@pytest.mark.parametrize("reason", LEFT)
def test_the_rest_has_torchs_own_bits_and_the_log_says_why_once(reason, caplog):
    layer, shape = LEFT[reason]()
    skip_if_not_served(layer)
    x = torch.randn(shape, dtype=next(layer.parameters()).dtype)
    expected = results(layer, x)
    with hf.enable(), caplog.at_level(logging.INFO, "hmlgsn_fast"):
        assert_same_bits(results(layer, x), expected)
        assert not kernels_run_by(lambda: layer(x))
    assert len(caplog.messages) == 1 + ("Conv" in type(layer).__name__)  # and its backward pass
    for message in caplog.messages:
        assert "left to torch" in message
        assert reason in message


@pytest.mark.parametrize(
    "call",
    [
        lambda: nn.GRUCell(4, 5)(torch.ones(3, 6)),
        lambda: nn.GRUCell(4, 5)(torch.ones(3, 4), torch.ones(2, 5)),
        lambda: nn.LSTMCell(4, 5)(torch.ones(3, 4).double()),
        lambda: nn.GRU(4, 5)(torch.ones(0, 3, 4)),
        lambda: nn.Conv1d(192, 64, 4)(torch.ones(16, 193, 20)),
        lambda: nn.Conv1d(192, 64, 4)(torch.ones(200, 192, 2)),
        lambda: nn.Conv1d(192, 64, 4)(torch.ones(WORDS).double()),
        lambda: functional.conv1d(torch.ones(WORDS), torch.ones(64, 192, 4), torch.ones(5)),
        lambda: functional.conv1d(torch.ones(WORDS), torch.ones(64, 192, 4), padding=-1),
        lambda: functional.conv1d(torch.ones(WORDS), torch.ones(64, 192, 4), stride=0),
        lambda: functional.conv1d(torch.ones(WORDS), torch.ones(64, 192, 4), groups=5),
        lambda: functional.conv_transpose1d(
            torch.ones(1, 2, 3), torch.ones(2, 2, 3), None, 2, 0, 2
        ),
        lambda: functional.conv1d(torch.ones(WORDS), torch.ones(64, 192, 4), padding="full"),
        lambda: functional.conv1d(torch.ones(WORDS), torch.ones(64, 192, 4), padding=(1, 1)),
    ],
)
def test_errors_are_torchs(call):
    with pytest.raises((RuntimeError, ValueError)) as expected:
        call()
    with hf.enable(), pytest.raises(expected.type) as actual:
        call()
    assert str(actual.value) == str(expected.value)


def test_it_nests_and_restores_what_was_before():
    layer, x = nn.GRUCell(2, 2), torch.ones(1, 2)

    def is_on():
        return bool(kernels_run_by(lambda: layer(x)))

    with hf.enable():
        with hf.enable():
            hf.disable()
            assert not is_on()
        assert is_on()
    assert not is_on()
    hf.enable()
    with pytest.raises(KeyError), hf.enable():
        raise KeyError
    assert is_on()


@pytest.mark.parametrize(
    "make",
    [
        lambda: (nn.GRU(2, 2, bidirectional=True), (2, 2, 2)),
        lambda: (Subclass(2, 2), (3, 2, 2)),
        lambda: (nn.GRUCell(2, 3), (2, 2)),
        lambda: (nn.LSTMCell(2, 3, bias=False), (2, 2)),
        lambda: (nn.Conv1d(2, 2, 2, padding=2), (2, 2, 3)),
        lambda: (nn.Conv1d(2, 2, 4, padding="same"), (2, 2, 3)),
        lambda: (nn.Conv2d(1, 2, (3, 2)), (2, 1, 4, 2)),
        lambda: (nn.ConvTranspose1d(2, 2, 3, 2, groups=2), (2, 2, 3)),
    ],
)
def test_gradcheck_and_gradgradcheck(make):
    layer, shape = make()
    skip_if_not_served(layer)
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)

    def function(x, *_):
        out = layer(x)
        return tuple(tree_leaves(layer(x, out) if isinstance(layer, nn.RNNCellBase) else out))

    tensors = [x, *layer.double().parameters()]
    with hf.enable():
        assert kernels_run_by(lambda: layer(x))
        assert gradcheck(function, tensors, check_batched_grad=True)
        assert gradgradcheck(function, tensors, fast_mode=True)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.cell = nn.Conv1d(192, 64, 4), nn.GRUCell(5, 3)
        self.gru, self.lstm = nn.GRU(64, 4, batch_first=True), nn.LSTM(4, 5, batch_first=True)

    def forward(self, x):
        return self.cell(self.lstm(self.gru(self.conv(x).transpose(1, 2))[0])[0][:, -1])


def compiled(model, x):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager")(x), ""


def exported(model, x):
    program = torch.export.export(model, (x,)).run_decompositions()
    assert not re.search(r"aten\.(conv1d|gru|lstm)", str(program))
    return program.module()(x), str(program)


def traced(model, x):
    module = torch.jit.trace(model, x)
    return module(x), str(module.inlined_graph)


def scripted(model, x):
    module = torch.jit.script(model)
    return module(x), str(module.inlined_graph)


def in_onnx(model, x, dynamo=False):
    import onnxruntime

    file = io.BytesIO()
    if dynamo:
        file.write(torch.onnx.export(model, (x,), verbose=False).model_proto.SerializeToString())
    else:
        torch.onnx.export(model, (x,), file, dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]), ""


def in_autocast(model, x):
    with torch.autocast("cpu", torch.bfloat16):
        return model.conv(x), ""


def quantised(model, x):
    module = torch.ao.quantization.quantize_dynamic(nn.Sequential(model.gru), {nn.GRU})
    return module(x.mT[:, :, :64])[0], str(type(module[0]))


def in_a_worker(model, x):
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    model = copy.deepcopy(model).requires_grad_(False)
    return next(iter(DataLoader([x], batch_size=None, collate_fn=model, **options))), ""


def on_threads(model, x):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(model, [x] * 8)), ""


def slope(model, x):
    model.double()
    return torch.func.grad(lambda x: model(x).sum())(x.double()), ""


def tangent(model, x):
    return torch.func.jvp(model.double(), (x.double(),), (x.double(),)), ""


def mapped(model, x):
    return torch.vmap(lambda x: model.cell(model.conv(x)[:, :5, 0]))(torch.stack([x, -x])), ""


def by_fx(model, x):
    module = torch.fx.symbolic_trace(model)
    return module(x), module.code


@pytest.mark.parametrize(
    "tool",
    [
        *(compiled, exported, traced, scripted, in_onnx, in_autocast, quantised),
        *(in_a_worker, on_threads, slope, tangent, mapped, by_fx),
        pytest.param(lambda *given: in_onnx(*given, dynamo=True), marks=pytest.mark.slow),
    ],
)
def test_torchs_tools_work_and_record_only_torchs_operators(tool):
    model, x = Model().eval(), torch.randn(WORDS)
    expected, _ = tool(copy.deepcopy(model), x)
    with hf.enable():
        actual, recorded = tool(model, x)
    torch.testing.assert_close(actual, expected)
    assert not re.search(r"hmlgsn(::|\.)", recorded)
    assert "PythonOp" not in recorded


def test_scripted_and_compiled_models_reach_the_kernels():
    model, x = Model().eval(), torch.randn(WORDS)
    torch.compiler.reset()
    for module in (torch.jit.script(model), torch.compile(model, backend="eager")):
        with hf.enable():
            with torch.no_grad():
                module(x)
            assert kernels_run_by(lambda m=module: m(x)).count("hmlgsn::rnn_forward") >= 2


def test_accelerate_names_it_when_it_swaps_nothing(caplog):
    hf.accelerate(nn.Sequential(hf.GRU(2, 2)))
    assert not caplog.messages
    hf.accelerate(nn.Conv1d(2, 2, 3))
    assert "enable()" in caplog.text
