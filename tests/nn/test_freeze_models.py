"""`hf.freeze` on whole models, as people write them."""

import copy
import logging
import os
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import hmlgsn_fast as hf

from .test_accelerate import kernels_run_by

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self, forward, **children):
        super().__init__()
        self.run, self.states = forward, [(None,)]
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, x):
        return self.run(self, x)


def reads_its_parameters(model, x):
    return model.rnn(x, next(model.rnn.parameters()).new_zeros(1, x.shape[1], 8))[0]


def reads_a_weight(model, x):
    weight = model.head.weight
    return model.head(x.to(weight.dtype)) + x @ weight.T / weight.shape[1] + weight[0].sum()


def ties_a_decoder(model, x):
    return functional.linear(model.head(x), model.head.weight.t())


def keeps_a_distribution(model, x):
    model.last = torch.distributions.Categorical(logits=model.rnn(x)[0])
    return model.last.entropy()


def keeps_its_state(model, x):
    out, state = model.rnn(x)
    model.states = [{"deep": (state,)}]
    return out


def has_a_scripted_child(model, x):
    return model.rnn(model.scripted(x))[0]


@pytest.mark.parametrize(
    "forward",
    [
        reads_its_parameters,
        reads_a_weight,
        ties_a_decoder,
        keeps_a_distribution,
        keeps_its_state,
        has_a_scripted_child,
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_model_that_has_just_trained(forward, mode):
    scripted = torch.jit.script(nn.Linear(8, 8)) if forward is has_a_scripted_child else None
    model = Model(forward, rnn=nn.GRU(8, 8), head=nn.Linear(8, 8), scripted=scripted)
    x = torch.randn(3, 2, 8)
    model(x).sum().backward()
    with mode():
        frozen = hf.freeze(model)
        assert kernels_run_by(lambda: frozen(x))
        actual = frozen(x)
    assert_close(actual, model(x))
    assert all(values.requires_grad for values in model.parameters())


def test_a_scripted_model_is_told_what_to_freeze():
    with pytest.raises(TypeError, match="freeze the module that was scripted"):
        hf.freeze(torch.jit.script(nn.Linear(2, 2)))


class Causal(nn.Conv1d):
    def forward(self, x):
        return super().forward(functional.pad(x, (self.kernel_size[0] - 1, 0)))


class Functional(nn.Conv1d):
    def forward(self, x):
        return functional.conv1d(input=x, weight=self.weight, bias=self.bias * 2, padding=1)


def subclass(kind):
    return type("Own", (kind,), {"forward": lambda self, x: kind.forward(self, x)})


SUBCLASSES = {
    "causal": lambda: (Causal(8, 8, 3), (2, 8, 20)),
    "functional": lambda: (Functional(8, 8, 3), (2, 8, 20)),
    "reflecting": lambda: (nn.Conv1d(8, 8, 3, padding=1, padding_mode="reflect"), (2, 8, 20)),
    "Linear": lambda: (subclass(nn.Linear)(8, 8), (2, 8)),
    "Conv2d": lambda: (subclass(nn.Conv2d)(1, 8, (3, 20)), (2, 1, 9, 20)),
    "ConvTranspose1d": lambda: (subclass(nn.ConvTranspose1d)(8, 8, 4, 2), (2, 8, 20)),
    "GRU": lambda: (subclass(nn.GRU)(8, 8, 2, bidirectional=True), (3, 2, 8)),
    "LSTM": lambda: (subclass(nn.LSTM)(8, 8, bias=False, batch_first=True), (3, 2, 8)),
    "our LSTM": lambda: (subclass(hf.LSTM)(8, 8), (3, 2, 8)),
    "GRUCell": lambda: (subclass(nn.GRUCell)(8, 8, bias=False), (2, 8)),
    "LSTMCell": lambda: (subclass(nn.LSTMCell)(8, 8), (8,)),
    "GroupCNN": lambda: (subclass(hf.GroupCNN)(8, 8), (2, 5, 8)),
    "BiGRU": lambda: (subclass(hf.BiGRU)(8, 8), (2, 5, 8)),
}


def has_plain_copies(model):
    return any("plain" in vars(p.packed) for p in model.parameters() if hasattr(p, "packed"))


@pytest.mark.parametrize("name", SUBCLASSES)
def test_subclasses_run_on_the_packed_weights(name):
    layer, shape = SUBCLASSES[name]()
    frozen, x = hf.freeze(layer), torch.randn(shape)
    assert isinstance(frozen, type(layer))
    assert_close(frozen(x), layer(x))
    assert len(kernels_run_by(lambda: frozen(x))) == 1
    assert not has_plain_copies(frozen)


@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda layer, name: prune.l1_unstructured(layer, name, 0.5),
    ],
)
@pytest.mark.parametrize("kind", ["conv", "transposed", "GRU"])
def test_computed_weights_are_folded_and_the_original_keeps_them(wrap, kind):
    layer = {
        "conv": nn.Conv1d(8, 8, 3),
        "transposed": nn.ConvTranspose1d(8, 8, 3),
        "GRU": nn.GRU(9, 8),
    }[kind]
    layer, x = wrap(layer, "weight_hh_l0" if kind == "GRU" else "weight"), torch.randn(2, 8, 9)
    layer(x)
    keys, frozen = list(layer.state_dict()), hf.freeze(layer)
    assert_close(frozen(x), layer.eval()(x))
    assert_close(pickle.loads(pickle.dumps(frozen))(x), layer(x))
    assert kernels_run_by(lambda: frozen(x))
    assert list(layer.state_dict()) == keys


def gradient(layer, x):
    return torch.autograd.grad(layer(x.requires_grad_()).square().sum(), x)


def with_other_settings(layer, x):
    layer.stride, layer.dilation = (2,), (3,)
    return layer(x)


UNCOVERED = {
    "a gradient": gradient,
    "no samples": lambda layer, x: layer(x[:0]),
    "vmap": lambda layer, x: torch.vmap(layer)(x),
    "a trace": lambda layer, x: torch.jit.trace(lambda x: layer(x), x)(-x),
    "compiled": lambda layer, x: torch.compile(layer, backend="aot_eager")(x),
    "other settings": with_other_settings,
}


@pytest.mark.parametrize("name", UNCOVERED)
@pytest.mark.parametrize(
    "make", [lambda: nn.Linear(20, 8), lambda: nn.Conv1d(8, 8, 3), lambda: Causal(8, 8, 3)]
)
def test_a_call_that_the_kernel_does_not_cover_runs_torchs_code(name, make):
    torch.compiler.reset()
    layer, x = make().requires_grad_(False), torch.randn(2, 8, 20)
    assert_close(UNCOVERED[name](hf.freeze(layer), x), UNCOVERED[name](layer, x))


def test_a_conv2d_whose_kernel_does_not_span_its_input():
    layer, x = nn.Conv2d(1, 4, (1, 16)), torch.randn(2, 1, 3, 40)
    assert_close(hf.freeze(layer)(x), layer(x))


@pytest.mark.parametrize(
    "x", [torch.ones(2, 7, 20), torch.ones(2, 8, 2), torch.ones(2, 8, 20).double()]
)
def test_bad_input_gets_torchs_error(x):
    layer = nn.Conv1d(8, 8, 3)
    with pytest.raises(RuntimeError) as expected:
        layer(x)
    with pytest.raises(RuntimeError) as actual:
        hf.freeze(layer)(x)
    assert str(actual.value) == str(expected.value)


class Masked(nn.Conv1d):
    def forward(self, x):
        self.weight.data *= torch.tensor([1.0, 1.0, 0.0])
        return super().forward(x)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.data[0].zero_(),
        lambda layer: nn.init.ones_(layer.weight),
        lambda layer: setattr(layer.weight, "data", layer.weight.data.flip(0)),
        lambda layer: setattr(layer, "weight", nn.Parameter(torch.ones(8, 8, 3), False)),
        lambda layer: layer.bias.data.add_(1),
        lambda layer: setattr(layer, "__class__", Masked),
    ],
)
def test_a_changed_weight_of_a_convolution_is_followed(change):
    layer, x = nn.Conv1d(8, 8, 3), torch.randn(2, 8, 20)
    frozen = hf.freeze(layer)
    change(layer), change(frozen)
    for each in (frozen, copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen))):
        assert_close(each(x), layer(x))


@pytest.mark.parametrize(
    "use",
    [
        lambda model, x: model[0](x),
        lambda model, x: model[:2](x),
        lambda model, x: model(
            x[0].repeat(1, 2)[:, :10]
        ),  # unbatched, so the norm is over positions
        lambda model, x: (model[2].register_forward_hook(lambda *given: -given[2]), model(x))[1],
        lambda model, x: (model[0].register_forward_hook(lambda *given: -given[2]), model(x))[1],
        lambda model, x: (model[1].running_mean.add_(1), model(x))[1],
        lambda model, x: (model[1].train(), model(x))[1],
        lambda model, x: (model.__setitem__(3, nn.MaxPool1d(2, 1)), model(x))[1],
        lambda model, x: gradient(model, x),
    ],
)
def test_the_children_of_a_sequential_are_still_its_own(use):
    model = nn.Sequential(nn.Conv1d(8, 8, 3), nn.BatchNorm1d(8), nn.ReLU(), nn.MaxPool1d(2)).eval()
    frozen, x = hf.freeze(model), torch.randn(2, 8, 20)
    assert_close(use(frozen, x), use(model, x))


def test_a_transformer_and_a_tied_embedding():
    embedding, head = nn.Embedding(50, 32), nn.Linear(32, 50)
    head.weight = embedding.weight
    model = nn.Sequential(embedding, nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), head)
    frozen, ids = hf.freeze(model), torch.randint(50, (2, 9))
    assert_close(frozen(ids), model.eval()(ids), atol=1e-4, rtol=1e-5)
    assert len(kernels_run_by(lambda: frozen(ids))) == 3
    assert not has_plain_copies(frozen)


@pytest.mark.parametrize("change", [nn.Module.train, nn.Module.half, nn.Module.requires_grad_])
def test_a_refused_change_changes_nothing(change):
    model = nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(8), nn.Linear(8, 8))
    frozen, x = pickle.loads(pickle.dumps(hf.freeze(model))), torch.randn(5, 8)
    with pytest.raises(RuntimeError, match="frozen"):
        getattr(frozen, change.__name__)()
    assert not any(module.training for module in frozen.modules())
    out = frozen.eval().float().to("cpu")(x)
    assert not out.requires_grad
    assert_close(out, model.eval()(x))


def test_a_layer_takes_whole_numbers_only_where_they_are_faster(caplog):
    small = [
        nn.GRU(16, 16),
        nn.Conv1d(1, 64, 7),
        nn.Conv1d(64, 64, 3, groups=64),
        nn.Linear(256, 2),
    ]
    large = [nn.GRU(256, 256), nn.Conv1d(64, 64, 3), nn.Linear(256, 256)]
    with caplog.at_level(logging.INFO, "hmlgsn_fast"):
        hf.freeze(nn.ModuleList(small + large), "int16")
    assert [message.split()[-1] for message in caplog.messages] == ["float32"] * 4 + ["int16"] * 3


FORKED = """
import os, signal, torch, hmlgsn_fast as hf
torch.set_num_threads(2)
lstm, conv = hf.freeze(torch.nn.LSTM(257, 128, num_layers=2)), hf.freeze(torch.nn.Conv1d(8, 256, 9))
x = torch.randn(20, 8, 257)
def run(): return lstm(x)[0][-1, 0].tolist(), conv(x)[0, 0].tolist()
expected = run()
if not os.fork():
    signal.alarm(20)
    os._exit(run() != expected)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_does_not_wait_for_its_parents_threads():
    subprocess.run([sys.executable, "-c", FORKED], check=True, timeout=120)


def test_a_conv1d_of_a_frozen_bank_can_be_called_alone():
    bank, x = hf.ConvBank(8, 4), torch.randn(2, 8, 9)
    assert_close(tree_leaves(hf.freeze(bank).convs[1](x)), [bank.convs[1](x)])
