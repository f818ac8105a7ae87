"""`hf.freeze`: the same calls and results from packed weights, and nothing stale in silence."""

import copy
import logging
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

import hmlgsn_fast as hf
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.frozen_weight import FrozenWeight
from hmlgsn_fast.ops.packed import quantised
from hmlgsn_fast.ops.rnn import packed
from tests.ops.harness import assert_same_bits, make_case
from tests.ops.test_torch_rnn import flat_call, make

from ..targets.cpu import native_module
from .test_hmlgsn import VARIANTS, make_network

pytestmark = pytest.mark.usefixtures("cpu_target")
ERRORS = {"float32": 1e-6, "int16": 3e-4, "int8": 6e-3}
precisions = pytest.mark.parametrize("precision", ERRORS)
integers = pytest.mark.parametrize("precision", ["int16", "int8"])
kinds = pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])

LAYERS = {
    "GroupCNN": lambda: hf.GroupCNN(37, 20),
    "narrow GroupCNN": lambda: hf.GroupCNN(37, 3, (1,), activation="relu", bias=False),
    "ConvBank": lambda: hf.ConvBank(37, 70),
    "ConvBank of Conv2d": lambda: hf.ConvBank.from_convs([nn.Conv2d(1, 5, (2, 37))], pool=None),
    "BiGRU": lambda: hf.BiGRU(37, 21),
    "BiGRU without biases": lambda: hf.BiGRU(37, 21, bias=False),
    **{name: lambda o=options: make_network(37, **o) for name, options in VARIANTS.items()},
}


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(packed, "LEAST_INTEGER_WEIGHTS", 0)  # these layers are small


@torch.no_grad()
def call(layer, *arguments):
    return tree_leaves(getattr(layer, "encode", layer)(*arguments))


def assert_near(actual, expected, precision, times=1):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert (got - wanted).norm() <= times * ERRORS[precision] * wanted.norm()


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("lengths", [(7,), (5, 0, 1, 300), (0, 0), ()])
def test_our_layers_keep_their_bits_in_float32(name, lengths):
    layer, case = LAYERS[name]().eval(), make_case(lengths, 37)
    fixed = hf.freeze(layer)
    for name, values in fixed.named_parameters():
        assert isinstance(values, FrozenWeight) != name.startswith(("output", "gates"))
        assert torch.equal(values, layer.get_parameter(name))
    for ends in (case.lengths, list(lengths)):
        assert_same_bits(call(fixed, case.x, ends), call(layer, case.x, ends))


def test_the_other_calls_of_our_layers():
    net, case = make_network(37), make_case((5, 9), 37)
    fixed, ids, table = hf.freeze(net), torch.randint(5, (20, 7)), torch.randn(5, 37)
    runs = [
        lambda net: net(case.x, case.lengths, case.x.flip(0), case.lengths.flip(0)),
        lambda net: net.encode_packed(table, [2, 3]),
        lambda net: net.encode_ids(ids, None, table),
        lambda net: net.cnn.winners(case.x, case.lengths),
    ]
    for run in runs:
        torch.testing.assert_close(run(fixed), run(net))
    with pytest.raises(ValueError, match="only 9 positions"):
        fixed.encode(case.x, torch.tensor([10, 1]))
    with pytest.raises(TypeError, match="takes float32"):
        fixed.encode(case.x.double())


@kinds
@precisions
def test_torchs_layers_in_every_call(kind, precision):
    @settings(max_examples=20)
    @given(
        lengths=st.lists(st.integers(1, 12), min_size=1, max_size=30),
        features=st.integers(20, 70),
        hidden=st.integers(20, 70),
        form=st.sampled_from(["packed", "time first", "batch first", "unbatched"]),
        state=st.booleans(),
        num_layers=st.integers(1, 2),
        bidirectional=st.booleans(),
    )
    def check(**options):
        layer, x, states = make(kind, **options)
        expected = flat_call(layer, x, x.data, *states)
        actual = flat_call(hf.freeze(layer, precision), x, x.data, *states)
        assert_near(actual, expected, precision)
        assert actual[0].is_contiguous() == expected[0].is_contiguous()

    check()


@precisions
@pytest.mark.parametrize("kind", [nn.GRUCell, nn.LSTMCell, hf.GRU, hf.LSTM])
@pytest.mark.parametrize("bias", [True, False])
def test_steps_with_a_carried_state(kind, precision, bias):
    layer, is_cell = kind(41, 33, bias=bias), issubclass(kind, nn.RNNCellBase)
    fixed = hf.freeze(layer, precision)
    for shape in [(3, 41), (41,), (0, 41)]:
        states = [None, None]
        for x in torch.randn(4, *[1] * (not is_cell), *shape):
            states = [each(x, state) for each, state in zip((fixed, layer), states, strict=True)]
            states = states if is_cell else [state for _, state in states]
        assert_near(*map(tree_leaves, states), precision)


@integers
@pytest.mark.parametrize("cell", ["gru", "lstm", "paper-gru"])
@pytest.mark.parametrize("features", [37, 1100])
def test_in_integers_a_sentence_is_near_and_does_not_depend_on_its_batch(
    precision, cell, features, threads
):
    net, case = hf.HMLGSN(features, cell=cell).eval(), make_case([3, 19, 0, 7] * 8, features)
    fixed = hf.freeze(net, precision)
    [together] = call(fixed, case.x, case.lengths)
    # Normal weights have larger outliers than torch's uniform ones.
    assert_near([together], call(net, case.x, case.lengths), precision, times=2)
    for i, length in enumerate(case.lengths[:4]):
        assert_same_bits(call(fixed, case.x[i : i + 1, :length]), [together[i : i + 1]])


@integers
@pytest.mark.parametrize("features", [1, 2, 3, 64, 5000])
@pytest.mark.parametrize("size", [1e-30, 1.0, 1e15, 1e30])
def test_no_sum_overflows_where_input_and_weights_line_up(precision, features, size):
    layer = nn.GRUCell(features, 2)
    layer.weight_ih.data.fill_(1 / size / features)
    x = torch.tensor([[size], [-size]]).expand(2, features)
    actual, expected = hf.freeze(layer, precision)(x), layer(x)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


@kinds
@precisions
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 1e37])
def test_nan_and_infinity_reach_what_they_reach_in_float32(kind, precision, value):
    layer, x = hf.accelerate(kind(20, 300)), torch.randn(5, 3, 20)
    x[2, 1, 7] = value
    actual, expected = call(hf.freeze(layer, precision), x), call(layer, x)
    for got, wanted in zip(actual, expected, strict=True):
        assert torch.equal(got.isfinite(), wanted.isfinite())
        assert_near([got[:, ::2]], [wanted[:, ::2]], precision)
    if precision != "int8":
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int8])
def test_quantised_rows_keep_within_the_norm(dtype):
    rows = torch.stack([torch.ones(9999), torch.zeros(9999), torch.randn(9999) ** 9])
    values, scales, _ = quantised(rows, dtype)
    assert (values.double().norm(dim=1) <= 46_340).all()
    assert ((values * scales[:, None] - rows).abs() <= 1.001 * scales[:, None]).all()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.net = nn.Embedding(9, 37), hf.HMLGSN(37, cell="paper-gru")
        self.lstm, self.cell = nn.LSTM(37, 6, 2, bidirectional=True), nn.GRUCell(100, 12)

    def forward(self, ids):
        self.lstm.flatten_parameters()
        x = self.embedding(ids)
        return self.cell(self.net.encode(x), self.lstm(x)[0][:, 0])


IDS = torch.arange(24).view(4, 6) % 9


def test_the_original_is_left_alone_and_the_copy_does_not_follow_it():
    model = Model()
    before = copy.deepcopy(model.state_dict())
    fixed = hf.freeze(model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert type(model.lstm) is nn.LSTM
    expected = model.eval()(IDS)
    for values in model.parameters():
        assert values.requires_grad
        values.data.zero_()
    torch.testing.assert_close(fixed(IDS), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.lstm.weight_hh_l0.data.zero_(),
        lambda m: m.lstm.all_weights[0][1][2:].mul_(2),
        lambda m: setattr(m.cell.weight_hh, "data", torch.zeros(36, 12)),
        lambda m: setattr(m.cell.weight_hh, "requires_grad", True),
        lambda m: m.cell.bias_ih.zero_(),
        lambda m: m.net.cnn.convs[0].weight.zero_(),
        lambda m: m.net.cnn.convs[0].register_forward_hook(print),
        lambda m: m.net.cnn.convs.append(nn.Conv1d(37, 16, 1)),
        lambda m: setattr(m.net.cnn.convs[0], "bias", None),
        lambda m: nn.init.zeros_(m.net.rnn.weights[0]),
        lambda m: setattr(m.lstm, "weight_ih_l0", nn.Parameter(torch.zeros(24, 37))),
        lambda m: setattr(m.net.cnn, "activation", "relu"),
        lambda m: m.load_state_dict(Model().state_dict(), strict=False),
        lambda m: m.state_dict(),
        lambda m: m.train(),
        lambda m: m.double(),
        lambda m: m.to("meta"),
        lambda m: m.cell.reset_parameters(),
        lambda m: m.net.reset_parameters(),
        lambda m: m.net.train(),
        lambda m: m.half(),
        lambda m: m.cell.requires_grad_(),
        lambda m: m.requires_grad_()(IDS),
        lambda m: m.lstm(torch.ones(2, 37, requires_grad=True)),
        lambda m: m.cell(torch.ones(2, 100), torch.ones(2, 12, requires_grad=True)),
        lambda m: torch.export.export(m, (IDS,), strict=False),
        lambda m: torch.vmap(m.net.cnn)(torch.ones(2, 2, 2, 37)),
    ],
)
def test_what_would_go_stale_raises_and_changes_nothing(change):
    fixed = hf.freeze(Model())
    expected = fixed(IDS)
    with pytest.raises(RuntimeError, match="frozen"):
        change(fixed)
    assert torch.equal(fixed(IDS), expected)


@precisions
def test_copies_and_pickles_open_on_any_instruction_set(precision):
    fixed = hf.freeze(Model(), precision)
    expected, stored = fixed(IDS), pickle.dumps(fixed)
    assert f"frozen={precision!r}" in repr(fixed)
    for twin in (copy.deepcopy(fixed).eval().cpu().float(), pickle.loads(stored)):
        assert torch.equal(twin(IDS), expected)
    with mock.patch.object(cpu, "_chosen", native_module().instruction_sets()[0]):
        assert_near([pickle.loads(stored)(IDS)], [expected], "int16")


def test_int8_is_a_quarter_of_the_size():
    layer = nn.LSTM(256, 256)
    whole, small = (len(pickle.dumps(hf.freeze(layer, name))) for name in ("float32", "int8"))
    assert small < 0.27 * whole < 0.28 * 4 * sum(map(torch.numel, layer.parameters()))


def test_threads_forks_autocast_and_the_compiler():
    fixed = hf.freeze(Model(), "int16")
    expected = fixed(IDS)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fixed, [IDS] * 40))
    if hasattr(os, "fork"):
        options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
        results += DataLoader([IDS], batch_size=None, collate_fn=fixed, **options)
    with torch.autocast("cpu", torch.bfloat16):
        results.append(fixed(IDS))
    torch.compiler.reset()
    results.append(torch.compile(fixed, backend="eager")(IDS))
    assert_same_bits(results, [expected] * len(results))


def test_it_says_what_it_left_and_why(caplog):
    broken, hooked = nn.GRUCell(2, 2), nn.Linear(2, 2)
    hooked.register_forward_pre_hook(lambda *_: None)
    broken.weight_hh.data[0, 0] = torch.inf
    layers = {
        "froze": nn.GRU(2, 2),
        "lazy": nn.LazyLinear(2),
        "no kernel": nn.RNN(2, 2),
        "projections": nn.LSTM(2, 3, proj_size=2),
        "a hook": hooked,
        "only float32": hf.ConvBank(2, 2).double(),
        "not finite": broken,
        "frozen already": hf.freeze(nn.GRU(2, 2)),
    }
    with caplog.at_level(logging.INFO, "hmlgsn_fast"):
        hf.freeze(nn.Sequential(*layers.values()), "int8")
    assert all(part in line for part, line in zip(layers, caplog.messages, strict=True))
    with pytest.raises(ValueError, match="precision is 'int4'"):
        hf.freeze(broken, "int4")


@pytest.mark.parametrize(
    "arguments",
    [
        (torch.ones(2, 3, 5),),
        (torch.ones(2, 3, 4, 1),),
        (torch.ones(2, 3, 4).double(),),
        (torch.ones(2, 3, 4), torch.ones(1, 3, 6)),
        (torch.ones(2, 3, 4), (torch.ones(1, 2, 6),) * 2),
        (torch.ones(2, 4), (torch.ones(1, 1, 6),) * 2),
        ([1, 2],),
    ],
)
def test_bad_input_gets_torchs_error(arguments):
    with pytest.raises((ValueError, RuntimeError, AttributeError, IndexError)) as expected:
        nn.LSTM(4, 6)(*arguments)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        hf.freeze(nn.LSTM(4, 6))(*arguments)


def test_pruned_weights_and_kept_states_are_copied_and_taken_by_name(caplog):
    cell, gru, x = nn.GRUCell(8, 8, bias=False), nn.GRU(8, 8), torch.randn(3, 8)
    prune.remove(prune.l1_unstructured(cell, "weight_ih", 0.5), "weight_ih")  # it now comes last
    model = nn.ModuleList([cell, prune.l1_unstructured(gru, "weight_hh_l0", 0.5)])
    model.state, cell.start = gru(x), nn.Parameter(torch.ones(3, 8))
    fixed = hf.freeze(model)
    torch.testing.assert_close(fixed[0](x, fixed[0].start), cell(x, cell.start))
    torch.testing.assert_close(fixed[1](x), gru(x))
    assert not caplog.messages


def test_weights_that_something_else_can_set_are_left_or_warned_of(caplog):
    dropped, embedding, head = nn.LSTM(4, 4), nn.Embedding(9, 4), nn.Linear(4, 9)
    dropped.weight_hh_l0 = 0.5 * dropped._parameters.pop("weight_hh_l0")
    embedding.weight = head.weight
    fixed = hf.freeze(nn.ModuleList([dropped, embedding, head]))
    assert type(fixed[0]) is nn.LSTM
    assert "a wrapper may set" in caplog.messages[0]
    assert "1.weight was shared" in caplog.messages[1]


def test_autocast_may_have_lowered_a_state():
    fixed, x, state = hf.freeze(nn.GRUCell(2, 3)), torch.ones(1, 2), torch.ones(1, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(fixed(x.bfloat16(), state.bfloat16()), fixed(x, state))
