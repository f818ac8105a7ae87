"""`hf.accelerate`, and `hf.GRU` and `hf.LSTM` among torch's other features."""

import copy
import io
import logging
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import hmlgsn_fast as hf

kinds = pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])


class Tagger(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn, self.head = kind(4, 5, 2, batch_first=True), nn.Linear(5, 3)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


def both(kind):
    torch.manual_seed(0)
    model = Tagger(kind)
    return hf.accelerate(copy.deepcopy(model)), model, torch.randn(2, 6, 4)


def kernels_run_by(run, grad=False):
    with torch.profiler.profile() as profile, torch.set_grad_enabled(grad):
        run()
    return [event.name for event in profile.events() if event.name.startswith("hmlgsn::")]


def test_it_keeps_parameters_hooks_and_keys_and_says_what_it_did(caplog):
    class Own(nn.GRU):
        pass

    layers = {
        "gru": nn.GRU(4, 5),
        "inner": Tagger(nn.LSTM),
        "own": Own(4, 5),
        "projected": nn.LSTM(4, 5, proj_size=2),
        "normed": parametrizations.weight_norm(nn.GRU(4, 5), "weight_hh_l0"),
        "elman": nn.RNN(4, 5),
    }
    model, calls = nn.ModuleDict(layers), []
    model.gru.register_forward_hook(lambda *_: calls.append(1))
    before = dict(model.named_parameters())
    with caplog.at_level(logging.INFO, "hmlgsn_fast"):
        assert hf.accelerate(model) is model
    assert (type(model.gru), type(model.inner.rnn), type(model.own)) == (hf.GRU, hf.LSTM, Own)
    assert list(model.state_dict()) == list(before)
    assert all(model.get_parameter(name) is values for name, values in before.items())
    assert kernels_run_by(lambda: model.gru(torch.ones(3, 4))) == ["hmlgsn::rnn_forward"]
    assert calls == [1]
    expected = ["swapped gru", "swapped inner.rnn", "subclass", "proj_size", "parametrised", "only"]
    assert all(part in line for part, line in zip(expected, caplog.messages, strict=True))


@kinds
def test_pruned_and_parametrised_weights_stay_fresh(kind):
    *models, x = both(kind)
    for model in models:
        prune.l1_unstructured(model.rnn, "weight_hh_l0", 0.5)
        parametrizations.weight_norm(model.rnn, "weight_ih_l1")
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for _ in range(2):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(*(model(x) for model in models))


@kinds
def test_bad_input_gets_torchs_own_error(kind):
    state = torch.zeros(2, 3, 5)
    calls = [(torch.ones(2, 6, 3),), (torch.ones(2, 6, 4).double(),), (torch.ones(1, 2, 6, 4),)]
    calls.append((torch.ones(2, 6, 4), (state, state) if kind is nn.LSTM else state))
    for arguments in calls:
        errors = []
        for model in both(kind)[:2]:
            with pytest.raises((RuntimeError, ValueError)) as caught:
                model.rnn(*arguments)
            errors.append(repr(caught.value))
        assert errors[0] == errors[1]


@kinds
def test_results_can_be_changed_and_detached_in_place(kind):
    layer = hf.accelerate(kind(4, 5))
    out, final = layer(torch.randn(3, 2, 4))
    out.mul_(2).sum().backward()
    for state in final if kind is nn.LSTM else [final]:
        assert not state.detach_().requires_grad


@kinds
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_recorded_copied_and_transformed(kind):
    fast, plain, x = both(kind)
    torch.testing.assert_close(pickle.loads(pickle.dumps(fast))(x), plain(x))
    torch.testing.assert_close(torch.export.export(fast, (x,), strict=False).module()(x), plain(x))
    torch.testing.assert_close(torch.jit.trace(fast, x[:, :2])(x), plain(x))
    grads = [
        torch.func.grad(lambda x, m=m: m(x).sum())(x.double())
        for m in (fast.double(), plain.double())
    ]
    torch.testing.assert_close(*grads)
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(fast), file)
    torch.testing.assert_close(
        torch.jit.load(io.BytesIO(file.getvalue()))(x.double()), plain(x.double())
    )


def test_a_compiled_model_still_runs_the_kernel():
    fast, plain, x = both(nn.LSTM)
    compiled = torch.compile(fast, backend="eager")
    torch.testing.assert_close(compiled(x), plain(x))
    assert kernels_run_by(lambda: compiled(x)) == ["hmlgsn::rnn_forward"]


@pytest.mark.skipif(torch.__version__ < "2.7", reason="it cannot trace a subclass of nn.GRU")
def test_a_compiler_that_takes_torchs_layers_whole_takes_these_too():
    fast, plain, x = both(nn.GRU)
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        torch.testing.assert_close(
            torch.compile(fast, backend="eager", fullgraph=True)(x), plain(x)
        )
    torch.testing.assert_close(torch.export.export(fast, (x,), strict=True).module()(x), plain(x))
