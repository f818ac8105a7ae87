"""Both forms of the cuDNN layers against `nn.GRU` and `nn.LSTM`, on CPU tensors and on a GPU."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import hmlgsn_fast as hf
from hmlgsn_fast import reference
from hmlgsn_fast.ops import dispatch
from hmlgsn_fast.ops.backends import cudnn, time_major
from hmlgsn_fast.ops.backends.cudnn import flatten
from hmlgsn_fast.ops.rnn.call import Layer
from hmlgsn_fast.ops.rnn.run import recur

LENGTHS = [5, 0, 1, 3, 5]
LAYERS = {
    "bigru": partial(nn.GRU, bidirectional=True),
    "gru": nn.GRU,
    "bilstm": partial(nn.LSTM, bidirectional=True),
    "lstm": nn.LSTM,
}


@pytest.fixture(params=["unpacked", "packed"])
def form(request):
    return request.param


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param]


def cell_of(weights):
    return "gru" if len(weights[1]) == 3 * weights[1].shape[1] else "lstm"


def bigru(x, lengths, weights, form="unpacked"):
    return cudnn.recur([x], lengths, weights, cell_of(weights), form=form)


@pytest.fixture
def routed(monkeypatch):
    """The same through the layers' own route, which then takes cuDNN's code on a CPU too."""
    monkeypatch.setattr(dispatch, "is_cpu", lambda backend, x: False)

    def run(x, lengths, weights, cell="gru"):
        return recur(Layer(weights, cell, len(weights) // 4).call([x], lengths, "states", 1))

    return run


def problem(
    device,
    lengths=LENGTHS,
    positions=6,
    features=4,
    hidden=3,
    dtype=torch.float64,
    layer=LAYERS["bigru"],
):
    torch.manual_seed(0)
    gru = layer(features, hidden)
    weights = [w.detach().to(device, dtype, copy=True).requires_grad_() for w in gru.parameters()]
    x = torch.randn(2 if lengths is None else len(lengths), positions, features)
    if lengths is not None:
        lengths = torch.tensor(lengths, dtype=torch.int64)
        x[torch.arange(positions) >= lengths[:, None]] = torch.nan
        lengths = lengths.to(device)
    return x.to(device, dtype).requires_grad_(), lengths, weights


def one_by_one(x, lengths, weights):
    """torch's own layer on each sentence alone, on the CPU, in float64."""
    hidden, directions = weights[1].shape[1], len(weights) // 4
    kind = nn.GRU if len(weights[1]) == 3 * hidden else nn.LSTM
    gru = kind(x.shape[2], hidden, bidirectional=directions == 2, dtype=torch.float64)
    names = [name for name, _ in gru.named_parameters()]
    parameters = {name: w.cpu().double() for name, w in zip(names, weights, strict=True)}
    states = torch.zeros(*x.shape[:2], directions * hidden, dtype=torch.float64)
    final = torch.zeros(directions, len(x), hidden, dtype=torch.float64)
    for i, end in enumerate([x.shape[1]] * len(x) if lengths is None else lengths.tolist()):
        if end:
            words = x[i, :end].cpu().double()
            states[i, :end], last = torch.func.functional_call(gru, parameters, words)
            final[:, i] = last if kind is nn.GRU else last[0]
    return states, final


def loss(outputs):
    return sum((output + 0.5).sin().sum() for output in outputs)


def with_gradients(run, x, lengths, weights, *options):
    outputs = run(x, lengths, weights, *options)
    results = [*outputs, *torch.autograd.grad(loss(outputs), [x, *weights], materialize_grads=True)]
    return [result.detach().cpu().double() for result in results]


@pytest.mark.parametrize("lengths", [LENGTHS, [6, 6], [1], None], ids=str)
def test_equals_torchs_layer(device, form, layer, lengths):
    arguments = problem(device, lengths, layer=layer)
    expected = with_gradients(one_by_one, *arguments)
    torch.testing.assert_close(with_gradients(bigru, *arguments, form), expected)
    with torch.inference_mode():
        states, final = bigru(*arguments, form)
    torch.testing.assert_close([states, final], expected[:2], check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_the_papers_size_is_as_accurate_as_plain_torch(device, form, layer, dtype):
    """Up to 128 units, torch may pick cuDNN's persistent kernel in these, but not in float64."""
    arguments = problem(device, [20, 7, 0, 13], 20, 316, 50, dtype, layer)
    actual = with_gradients(bigru, *arguments, form)
    plain = with_gradients(reference.stepwise_rnn, *arguments, cell_of(arguments[2]))
    for got, rival, want in zip(actual, plain, with_gradients(one_by_one, *arguments), strict=True):
        # cuDNN's float32 gates are approximate, by up to about 1e-5.
        floor = 2e-5 * want.norm() if device.type == "cuda" else 0
        assert (got - want).norm() <= 4 * (rival - want).norm() + floor


@pytest.mark.parametrize(("lengths", "positions"), [([], 4), ([0, 0], 0), ([0, 0], 3)], ids=str)
def test_no_words_give_zeros(device, form, lengths, positions):
    results = with_gradients(bigru, *problem(device, lengths, positions), form)
    assert results[0].shape == (len(lengths), positions, 6)
    assert results[1].shape == (2, len(lengths), 3)
    assert not any(result.any() for result in results)


def test_lengths_are_clamped_and_may_be_on_the_host(device, form):
    x, lengths, weights = problem(device, [0, 6])
    wild = torch.tensor([-3, 9])
    torch.testing.assert_close(bigru(x, wild, weights, form), bigru(x, lengths, weights, form))


def test_the_unpacked_form_never_reads_lengths():
    """Meta tensors have no values to read."""
    x, lengths, weights = problem("cpu")
    x, lengths, *weights = (tensor.to("meta") for tensor in (x, lengths, *weights))
    start, *words = time_major.arrange([x], lengths, 2, 3, fused=False)
    states = [cudnn._one_way(each, start, weights[:4], "gru") for each in words]
    assert time_major.pool(states, lengths, "states", fused=False)[1].shape == (2, 5, 3)


def test_a_nan_stays_in_its_sentence(device, form):
    x, lengths, weights = problem(device)
    x.data[3, 1, 0] = torch.nan
    actual, expected = bigru(x, lengths, weights, form), one_by_one(x, lengths, weights)
    torch.testing.assert_close(actual, expected, equal_nan=True, check_device=False)


def test_a_large_batch_goes_in_pieces(device, form, monkeypatch):
    arguments = problem(device)
    monkeypatch.setattr(cudnn, "_MAX_ELEMENTS", 2 * 6 * 18)
    expected = with_gradients(one_by_one, *arguments)
    torch.testing.assert_close(with_gradients(bigru, *arguments, form), expected)


def test_a_long_text_goes_in_pieces(device, form, layer, monkeypatch):
    def limited(operator, words, *arguments):
        assert words.dim() == 3
        assert len(words) <= 4
        return operator(words, *arguments)

    arguments = problem(device, [11, 0, 4, 5], positions=11, layer=layer)
    expected = with_gradients(one_by_one, *arguments)
    monkeypatch.setattr(cudnn, "MAX_STEPS", 4)
    for cell in ("gru", "lstm"):
        monkeypatch.setattr(torch, cell, partial(limited, getattr(torch, cell)))
    torch.testing.assert_close(with_gradients(bigru, *arguments, form), expected)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_steps_over_65535(gpu, cell):
    steps = 65_540 if gpu.type == "cuda" else 9
    arguments = problem(gpu, [steps], steps, layer=LAYERS[cell])
    with torch.no_grad():
        actual, expected = bigru(*arguments), one_by_one(*arguments)
    torch.testing.assert_close(actual, expected, check_device=False)


def test_batch_over_65535(gpu, form):
    arguments = problem(gpu, [2, 0, 3] * 23_000, positions=3, dtype=torch.float32)
    expected = with_gradients(reference.stepwise_rnn, *arguments)
    for got, want in zip(with_gradients(bigru, *arguments, form), expected, strict=True):
        assert (got - want).norm() <= 1e-4 * want.norm()


def test_backward_runs_twice_and_outputs_may_be_changed_in_place(device, form):
    x, lengths, weights = problem(device)
    total = sum(output.mul_(2).sum() for output in bigru(x, lengths, weights, form))
    first, second = (torch.autograd.grad(total, x, retain_graph=True)[0] for _ in range(2))
    expected = torch.autograd.grad(sum(2 * t.sum() for t in one_by_one(x, lengths, weights)), x)[0]
    torch.testing.assert_close([first, second], [expected, expected])


def test_cudnn_is_told_to_train_just_when_a_gradient_is_wanted(monkeypatch):
    told, gru = [], torch.gru
    monkeypatch.setattr(torch, "gru", lambda *args: told.append(args[6]) or gru(*args))
    bigru(*problem("cpu"))
    with torch.no_grad():
        bigru(*problem("cpu"))
    assert told == [True, True, False, False]


def test_second_derivatives(device, form, monkeypatch):
    def penalty_gradients(run, *options):
        outputs = run(x, lengths, weights, *options)
        (slope,) = torch.autograd.grad(loss(outputs), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *weights])

    class OnceOnly(torch.autograd.Function):
        """Like cuDNN's, this backward pass must be handed no gradient that has a graph."""

        @staticmethod
        def forward(ctx, states):
            ctx.set_materialize_grads(False)
            return states.clone()

        @staticmethod
        def backward(ctx, grad):
            assert grad is None or not grad.requires_grad
            return grad

    x, lengths, weights = problem(device)
    expected, gru = penalty_gradients(one_by_one), torch.gru
    monkeypatch.setattr(torch, "gru", lambda *args: tuple(map(OnceOnly.apply, gru(*args))))
    torch.testing.assert_close(penalty_gradients(bigru, form), expected)


def test_func_grad_and_vmap(device, routed):
    x, lengths, weights = problem(device)

    def one(words, length):
        return loss(routed(words[None], length[None], weights))

    per_sentence = torch.func.vmap(torch.func.grad(one))(x.detach(), lengths)
    expected = with_gradients(one_by_one, x, lengths, weights)[2]
    torch.testing.assert_close(per_sentence.cpu(), expected)


def test_compiles_once_for_all_lengths(device, routed):
    torch.compiler.reset()
    compiled = torch.compile(routed, fullgraph=True, dynamic=True, backend="aot_eager")
    for lengths, stance in ((LENGTHS, "default"), ([7, 2, 0, 9, 1, 1, 4], "fail_on_recompile")):
        arguments = problem(device, lengths, max(lengths) + 2)
        with torch.compiler.set_stance(stance):
            actual = with_gradients(compiled, *arguments)
        torch.testing.assert_close(actual, with_gradients(one_by_one, *arguments))


@pytest.mark.parametrize("name", ["bigru", "lstm"])
def test_opcheck(device, name, routed):
    x, lengths, weights = problem(device, layer=LAYERS[name])
    x = x.detach().nan_to_num().requires_grad_()
    arguments = ([x], weights, lengths, cell_of(weights), "states", 1, x.is_cpu, "auto")
    torch.library.opcheck(torch.ops.hmlgsn.rnn_layer, arguments)


def test_the_papers_gru_compiles_where_there_is_no_kernel(device, routed):
    torch.compiler.reset()
    compiled = torch.compile(routed, fullgraph=True, backend="aot_eager")
    results = [with_gradients(run, *problem(device), "paper-gru") for run in (compiled, routed)]
    torch.testing.assert_close(*results)


def test_the_released_operators_still_run(device, layer):
    x, lengths, weights = problem(device, layer=layer)
    expected = with_gradients(one_by_one, x, lengths, weights)
    actual = with_gradients(torch.ops.hmlgsn.cudnn_gru, x, lengths, weights, "unpacked")
    torch.testing.assert_close(actual, expected)


def test_flatten_keeps_the_parameters_and_ends_the_copying(device, form, layer):
    x, lengths, weights = problem(device, layer=layer)
    module = SimpleNamespace(weights=[nn.Parameter(weight.detach().clone()) for weight in weights])
    flatten(module.weights, form)
    torch.testing.assert_close(module.weights, weights, rtol=0, atol=0)
    used = cudnn._flat(module.weights, form)
    assert all(a is b for a, b in zip(used, module.weights, strict=True))

    for weight in (*module.weights, *weights):
        weight.data.mul_(2)
    expected = with_gradients(one_by_one, x, lengths, weights)
    torch.testing.assert_close(with_gradients(bigru, x, lengths, module.weights, form), expected)


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
def test_flatten_leaves_sharded_parameters_alone(device):
    from torch.distributed import device_mesh, fsdp
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        net = hf.HMLGSN(8, device="meta")
        fsdp.fully_shard(net, mesh=device_mesh.init_device_mesh(device.type, (2,)))
        net.to_empty(device=device)
        flatten(net.rnn.weights)  # as `to_empty` does on a GPU
        assert all(2 * len(weight.to_local()) == len(weight) for weight in net.rnn.weights)
    finally:
        torch.distributed.destroy_process_group()


def test_flatten_changes_no_parameters_type():
    gru = hf.BiGRU(4, 3)
    gru.bias_ih_l0.data = gru.bias_ih_l0.data.double()
    flatten(gru.weights)
    assert gru.weight_ih_l0.dtype == torch.float32


@pytest.mark.filterwarnings("error:RNN module weights are not part")
def test_cudnn_takes_the_layout(gpu, form, layer):
    arguments = problem(gpu, features=316, hidden=50, dtype=torch.bfloat16, layer=layer)
    states, _ = bigru(*arguments, form)
    assert states.isfinite().all()


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_the_self_check_passes(device, dtype):
    assert cudnn.mismatch(device, getattr(torch, dtype), fused=False) is None


def test_a_fault_in_bfloat16_leaves_cudnn_to_float32(monkeypatch):
    def no_bfloat16(words, *rest, gru=torch.gru):
        if words.dtype == torch.bfloat16:
            raise RuntimeError("not implemented for 'BFloat16'")
        calls.append(words.dtype)
        return gru(words, *rest)

    def run(dtype):
        x, lengths, weights = problem("cpu", dtype=dtype)
        return cudnn.recur([x], lengths, weights, "gru", backend="auto")[0].float()

    calls = []
    monkeypatch.setattr(cudnn, "_auto_choices", {})
    monkeypatch.setattr(torch, "gru", no_bfloat16)
    with pytest.warns(UserWarning, match="cuDNN is not used for torch.bfloat16"):
        rounded = run(torch.bfloat16)
    torch.testing.assert_close(rounded, run(torch.float32), atol=0.02, rtol=0)
    assert calls == [torch.float32] * 4  # each direction, in the check and in the call


def test_auto_warns_once_and_steps_round_a_faulty_cudnn(monkeypatch):
    x, lengths, weights = problem("cpu")
    expected, gru = one_by_one(x, lengths, weights), torch.gru
    monkeypatch.setattr(cudnn, "_auto_choices", {})
    monkeypatch.setattr(torch, "gru", lambda *args: [1.02 * out for out in gru(*args)])
    with pytest.warns(UserWarning, match="cuDNN is not used.*a state differs") as caught:
        results = [cudnn.recur([x], lengths, weights, "gru", backend="auto") for _ in range(2)]
    assert len(caught) == 1
    torch.testing.assert_close(results, [expected, expected])


def test_auto_keeps_cudnn_where_only_the_cuda_copies_fail(monkeypatch):
    def refuse(*_):
        raise RuntimeError("no kernel image")

    x, lengths, weights = problem("cpu")
    monkeypatch.setattr(cudnn, "_auto_choices", {})
    monkeypatch.setattr(cudnn.cuda, "unavailable", lambda device: None)
    monkeypatch.setattr(cudnn.cuda, "launch_on_sequences", refuse)
    with pytest.warns(UserWarning, match="'cuda' is not used around cuDNN.*no kernel image"):
        actual = cudnn.recur([x], lengths, weights, "gru", backend="auto")
    assert cudnn._auto_choices == {(x.device, x.dtype): "reference"}
    torch.testing.assert_close(actual, one_by_one(x, lengths, weights))


def test_a_backend_asked_for_by_name_runs_or_raises():
    x, lengths, weights = problem("cpu", layer=LAYERS["lstm"])
    with pytest.raises(RuntimeError, match="backend 'cuda' cannot run on cpu"):
        recur(Layer(weights, "lstm", len(weights) // 4, "cuda").call([x], lengths, "last"))
