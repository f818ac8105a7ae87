"""The layers behave as modules do: hooks, subclasses, initialisation, recording and counting."""

import inspect
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import hmlgsn_fast as hf
from tests.ops.harness import make_case

from .test_accelerate import kernels_run_by
from .test_hmlgsn import make_network

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
CASE = make_case()
LAYERS = {
    hf.GroupCNN: (6, 3),
    hf.ConvBank: (6, 3),
    hf.BiGRU: (6, 3),
    hf.GRU: (6, 3),
    hf.LSTM: (6, 3),
    hf.HMLGSN: (6, 3),
}


@pytest.mark.parametrize(
    "change",
    [
        lambda c: prune.l1_unstructured(c, "weight", 0.5),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
    ],
    ids=["prune", "weight_norm", "spectral_norm"],
)
def test_a_conv_with_hooks_trains_as_it_would_alone(change):
    x, outputs = torch.randn(2, 7, 6), []
    for fused in (True, False):
        torch.manual_seed(0)
        layer = hf.GroupCNN(6, 4)
        change(layer.convs[1])
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)

        def run(layer=layer, fused=fused):
            return (
                layer(x) if fused else torch.stack([c(x.mT).tanh() for c in layer.convs]).amax(0).mT
            )

        for _ in range(2):
            optimizer.zero_grad()
            run().sum().backward()
            optimizer.step()
        with torch.no_grad():
            outputs.append(run())
    torch.testing.assert_close(*outputs)


def test_from_convs_calls_a_subclass_and_from_gru_refuses_what_it_cannot_call():
    class Doubled(nn.Conv1d):
        def forward(self, x):
            return 2 * super().forward(x)

    class Reversed(nn.GRU):
        def forward(self, x):
            return super().forward(x.flip(1))

    conv, x = Doubled(6, 4, 3, padding=1), torch.randn(2, 7, 6)
    with torch.no_grad():
        torch.testing.assert_close(hf.GroupCNN.from_convs([conv])(x), conv(x.mT).tanh().mT)
    own, hooked = (kind(6, 5, batch_first=True, bidirectional=True) for kind in (Reversed, nn.GRU))
    hooked.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    for gru in (own, hooked):
        with pytest.raises(ValueError, match="would not run"):
            hf.BiGRU.from_gru(gru)


@pytest.mark.parametrize(
    "options", [{}, {"pooling": "mean", "residual": True}, {"pooling": "signed-gate"}], ids=str
)
@pytest.mark.parametrize("name", ["cnn", "cnn.convs.0", "rnn"])
@pytest.mark.parametrize("how", ["hook", "subclass"])
def test_the_network_calls_a_child_that_is_not_plain(options, name, how):
    net, calls = make_network(**options), []
    ids, table = torch.randint(5, (20, 7)), torch.randn(5, 6)
    runs = [
        lambda: net.encode(CASE.x, CASE.lengths),
        lambda: net.encode_packed(CASE.x[3], [3, 4]),
        lambda: net.encode_ids(ids, None, table),
    ]
    expected, module = [run() for run in runs], net.get_submodule(name)

    class Counted(type(module)):
        def forward(self, *arguments):
            calls.append(1)
            return super().forward(*arguments)

    if how == "hook":
        module.register_forward_hook(lambda *_: calls.append(1))
    else:
        module.__class__ = Counted
    for gradients in (True, False):
        with torch.set_grad_enabled(gradients):
            torch.testing.assert_close([run() for run in runs], expected)
    assert len(calls) == 6


@pytest.mark.parametrize("kind", LAYERS)
def test_parameters_can_be_made_late(kind):
    torch.manual_seed(0)
    expected = kind(*LAYERS[kind], dtype=torch.float64)
    layer = kind(*LAYERS[kind], device="meta", dtype=torch.float64).to_empty(device="cpu")
    nn.utils.vector_to_parameters(torch.full((10**5,), torch.nan).double(), layer.parameters())
    for module in (layer, expected):
        torch.manual_seed(0)
        module.reset_parameters()
    torch.testing.assert_close(layer.state_dict(), expected.state_dict())
    if kind not in (hf.GRU, hf.LSTM):  # torch's own hide `device` from `skip_init` too
        assert (
            nn.utils.skip_init(kind, *LAYERS[kind]).state_dict().keys() == layer.state_dict().keys()
        )


class Encoder(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.net = make_network(**options)
        self.eval()

    def forward(self, x, lengths):
        return self.net.encode(x, lengths)


OTHER = make_case((11, 0, 2), positions=12)
recorded = pytest.mark.parametrize(
    "options",
    [
        {},
        {"cell": "lstm", "pooling": "mean"},
        {"cell": "paper-gru", "bidirectional": False},
        {"pooling": "signed-gate"},
    ],
    ids=["gru", "lstm", "paper-gru", "signed-gate"],
)


@recorded
@pytest.mark.parametrize("dynamo", [pytest.param(True, marks=pytest.mark.slow), False])
def test_onnx_gets_its_own_recurrent_node_for_any_length(options, dynamo):
    import onnx
    import onnxruntime

    model, file, names = Encoder(**options), io.BytesIO(), ["x", "lengths"]
    axes = {"x": {0: "batch", 1: "length"}, "lengths": {0: "batch"}}
    if dynamo:
        program = torch.onnx.export(
            model, (CASE.x, CASE.lengths), dynamic_shapes=axes, verbose=False
        )
        file.write(program.model_proto.SerializeToString())
    else:
        settings = {"input_names": names, "dynamic_axes": axes, "dynamo": False}
        torch.onnx.export(model, (CASE.x, CASE.lengths), file, **settings)
    kinds = [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node]
    assert kinds.count("LSTM" if options.get("cell") == "lstm" else "GRU") == 1
    inputs = {"x": OTHER.x.numpy(), "lengths": OTHER.lengths.numpy()}
    (actual,) = onnxruntime.InferenceSession(file.getvalue()).run(None, inputs)
    np.testing.assert_allclose(actual, model(OTHER.x, OTHER.lengths).detach(), atol=1e-5)


@recorded
@pytest.mark.parametrize("gradients", [True, False])
def test_a_trace_is_right_at_other_lengths(options, gradients):
    model = Encoder(**options)
    with torch.set_grad_enabled(gradients):
        traced = torch.jit.trace(model, (CASE.x, CASE.lengths))
    outputs = [run(OTHER.x, OTHER.lengths) for run in (traced, model)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), model.parameters()) for y in outputs))


def test_the_flop_counter_counts_what_torchs_layers_would():
    x = torch.randn(2, 7, 6)
    per_word = {
        hf.GroupCNN(6, 3): 6 * 3 * (3 + 5 + 7),
        hf.ConvBank(6, 3, (3, 4), padding="same"): 6 * 3 * (3 + 4),
        hf.BiGRU(6, 3): 2 * 9 * (6 + 3),
        hf.GRU(6, 3): 9 * (6 + 3),
    }
    for layer, multiply_adds in per_word.items():
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            layer(x)
        assert counter.get_total_flops() == 2 * 14 * multiply_adds, layer


def test_the_profiler_sees_inference():
    x, net = torch.randn(2, 7, 6), make_network()
    runs = {net.cnn: ["conv"], hf.BiGRU(6): ["rnn"], net.encode: ["conv", "rnn"]}
    for run, names in runs.items():
        assert kernels_run_by(lambda run=run: run(x)) == [f"hmlgsn::{n}_forward" for n in names]


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("hooked", [False, True])
def test_fx_records_a_layer_as_one_node(kind, hooked):
    class Model(nn.Module):
        def forward(self, x):
            return getattr(self.layer, "encode", self.layer)(x)

    model, x = Model(), torch.randn(2, 7, 6)
    model.layer = kind(*LAYERS[kind]).eval()
    if hooked:
        model.layer.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    traced = torch.fx.symbolic_trace(model)
    assert sum(node.op in ("call_module", "call_method") for node in traced.graph.nodes) == 1
    torch.testing.assert_close(traced(x), model(x))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
def test_a_mask_for_lengths_is_told_what_to_pass(dtype):
    with pytest.raises(ValueError, match=r"mask\.sum\(1\)"):
        make_network().encode(torch.ones(2, 7, 6), torch.ones(2, 7, dtype=dtype))


@pytest.mark.parametrize("kind", LAYERS)
def test_help_names_every_argument(kind):
    own = {name: getattr(kind, name) for name in [*vars(kind), "forward"] if name[0] != "_"}
    for function in [kind, *filter(inspect.isroutine, own.values())]:
        for name, parameter in inspect.signature(function).parameters.items():
            if name != "self" and "VAR" not in parameter.kind.name:
                assert f"{name}:" in function.__doc__ or f"`{name}`" in function.__doc__, function


def test_what_subclasses_and_users_add_is_obeyed():
    class Stateful(hf.LSTM):
        def forward(self, x):
            out, (self._hidden, self._cell) = super().forward(x)
            return out

    class Zeroed(hf.ConvBank):
        weights = property(lambda self: [0 * conv.weight for conv in self.convs])

    x, lstm, bank, net = torch.randn(2, 7, 6), Stateful(6, 3), Zeroed(6, 3), make_network()
    assert torch.equal(lstm(x), lstm(x))
    assert torch.equal(bank(x), bank(-x))
    net.output = nn.Linear(net.output_size + 6, 4)
    assert net.encode(x).shape == (2, 4)


@pytest.mark.parametrize("kind", LAYERS)
def test_second_derivatives_under_saved_tensor_hooks(kind):
    def penalty_gradients():
        out = tree_leaves(getattr(layer, "encode", layer)(x))[0]
        (slope,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()])

    layer, x = kind(*LAYERS[kind]).eval(), torch.randn(2, 7, 6, requires_grad=True)
    expected = penalty_gradients()
    with torch.autograd.graph.save_on_cpu():
        torch.testing.assert_close(penalty_gradients(), expected)
