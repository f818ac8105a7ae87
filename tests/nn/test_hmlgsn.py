"""The whole network equals the reference, in every variant, and trains from its defaults."""

import copy
import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import hmlgsn_fast as hf
from hmlgsn_fast import reference
from hmlgsn_fast.ops.lengths import unpad
from tests.ops.harness import assert_accurate, fill_padding, make_case

VARIANTS = {
    "paper": {},
    "no convolution": {"groups": 0},
    "one way": {"bidirectional": False, "widths": (5,)},
    "mean and residual": {"pooling": "mean", "residual": True, "metric": "cosine"},
    "signed gates": {"pooling": "signed-gate", "metric": "cosine"},
    "lstm": {"cell": "lstm", "bidirectional": False, "metric": "euclidean"},
    "bi-lstm": {"cell": "lstm", "pooling": "mean"},
    "paper's gru": {"cell": "paper-gru"},
    "no recurrence": {"cell": "none", "residual": True},
}
variants = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)


def make_network(features=6, **options):
    """Larger weights than the default's, so that every term matters."""
    torch.manual_seed(0)
    net = hf.HMLGSN(features, **{"groups": 3, "hidden_size": 5, **options}).eval()
    for parameter in net.parameters():
        parameter.data.normal_(0, 0.5 / features**0.5)
    return net


def results(encode, net, x, lengths):
    x = x.detach().requires_grad_()
    out = encode(net, x, lengths)
    return [out, *torch.autograd.grad(out.sin().sum(), [x, *net.parameters()])]


def encode_packed(net, x, lengths):
    return net.encode_packed(unpad(x, lengths), lengths)


def assert_matches_reference(net, case, encode=hf.HMLGSN.encode, device="cpu"):
    exact = results(reference.encode, copy.deepcopy(net).double(), case.x.double(), case.lengths)
    rounded = results(reference.encode, net, case.x, case.lengths)
    actual = results(encode, net.to(device), case.x.to(device), case.lengths)
    for values in zip(actual, exact, rounded, strict=True):
        assert_accurate(*values)


def test_the_papers_model(target):
    net = make_network(300, groups=16, hidden_size=50, backend=target.backend)
    assert_matches_reference(net, make_case((10, 0, 1, 23), 300), device=target.device)


@variants
@pytest.mark.parametrize("encode", [hf.HMLGSN.encode, encode_packed], ids=["padded", "packed"])
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_every_variant(options, encode, backend):
    assert_matches_reference(make_network(backend=backend, **options), make_case(), encode)


@variants
@pytest.mark.parametrize(("shape", "lengths"), [((0, 4), []), ((2, 0), None), ((2, 3), [0, 0])])
def test_no_words_give_zero_vectors(options, shape, lengths):
    net = make_network(**options).train()
    out = net.encode(torch.full((*shape, 6), torch.nan), lengths)
    assert out.shape == (shape[0], net.output_size)
    assert not out.any()


def test_signed_gates_by_hand():
    net = make_network(4, pooling="signed-gate")
    net.gates.weight.data.zero_()
    net.gates.bias.data = torch.tensor([math.log(2), 10, -100, 0])
    net.signs = torch.tensor([[1.0, -1, 1, 1], [1, 1, 1, -1], [1, 1, 1, 1]])
    x = torch.tensor([[[2.0, 0, 2, 8], [0, 4, 4, 0]]])  # their mean is 1, 2, 3, 4
    expected = torch.tensor([[2.0 + 40 - 300, 4 + 10 + 400, 6 - 20 - 100, 8 + 30 - 200]])
    torch.testing.assert_close(net.encode(x), expected)


@pytest.mark.parametrize("options", [{"cell": "none"}, {"residual": True}], ids=str)
def test_signed_gates_refuse_what_they_cannot_use(options):
    with pytest.raises(ValueError, match="takes neither"):
        hf.HMLGSN(4, pooling="signed-gate", **options)


def test_the_model_is_the_papers_in_torchs_own_layers():
    net, x = make_network(), torch.randn(2, 9, 6)
    local = torch.stack([conv(x.mT).tanh() for conv in net.cnn.to_convs()]).amax(0).mT
    _, (forward, backward) = net.rnn.to_gru()(torch.cat([x, local], dim=2))
    left, right = torch.cat([backward, forward], dim=1)
    torch.testing.assert_close(net.encode(x), torch.stack([left, right]))
    torch.testing.assert_close(
        net(x[:1], None, x[1:], None)[0], (left - right).abs().sum().neg().exp()
    )


def test_the_papers_gru_follows_its_equations():
    net, x = make_network(cell="paper-gru", groups=0, bidirectional=False), torch.randn(4, 6)
    assert [name for name, _ in net.rnn.named_parameters()] == ["weight_ih_l0", "weight_hh_l0"]
    w_r, w_z, w_h = torch.cat([net.rnn.weight_hh_l0, net.rnn.weight_ih_l0], dim=1).chunk(3)
    h = torch.zeros(5)
    for word in x:
        r, z = (w_r @ torch.cat([h, word])).sigmoid(), (w_z @ torch.cat([h, word])).sigmoid()
        h = (1 - z) * h + z * (w_h @ torch.cat([r * h, word])).tanh()
    torch.testing.assert_close(net.encode(x[None])[0], h)


@pytest.mark.parametrize(
    ("metric", "score"), [("manhattan", -3.0), ("euclidean", -(26**0.5) / 2), ("cosine", None)]
)
def test_metrics(metric, score):
    net = hf.HMLGSN(4, metric=metric, scale=0.5)
    u, v = torch.tensor([3.0, 4.0]), torch.tensor([-2.0, 3.0])
    expected = (
        (1 + torch.cosine_similarity(u, v, 0)) / 2 if score is None else torch.tensor(score).exp()
    )
    torch.testing.assert_close(net.similarity(net.distance(u, v)), expected)
    assert metric != "cosine" or net.distance(u, torch.zeros(2)) == 1
    u.requires_grad_()
    same = net.similarity(net.distance(u, u.detach()))
    assert same == 1
    assert torch.autograd.grad(same, u)[0].isfinite().all()


@pytest.mark.parametrize("options", [{}, VARIANTS["mean and residual"]], ids=["paper", "residual"])
def test_gradcheck_of_the_score(options):
    net = make_network(3, groups=2, hidden_size=2, backend="cpu", **options).double()
    names = [name for name, _ in net.named_parameters()]

    def score(xa, xb, *parameters):
        weights = dict(zip(names, parameters, strict=True))
        return torch.func.functional_call(net, weights, (xa, [3, 1], xb, [2, 2]))

    words = [torch.randn(2, size, 3, dtype=torch.float64, requires_grad=True) for size in (3, 2)]
    assert gradcheck(score, (*words, *net.parameters()))
    assert gradgradcheck(score, (*words, *net.parameters()), fast_mode=True)


def test_dropout_acts_only_in_training():
    net, case = make_network(dropout=0.5), make_case()
    first, second = (net.train().encode(case.x, case.lengths) for _ in range(2))
    assert first.isfinite().all()
    assert not torch.equal(first, second)
    assert torch.equal(*(net.eval().encode(case.x, case.lengths) for _ in range(2)))


def test_frozen_word_vectors_get_no_gradient_computed():
    net, case = make_network(), make_case()
    out = net.encode(case.x, case.lengths)
    with torch.profiler.profile(profile_memory=True) as profile:
        out.sum().backward()
    assert case.x.nbytes not in {event.self_cpu_memory_usage for event in profile.events()}
    assert case.x.nbytes not in {parameter.nbytes for parameter in net.parameters()}
    assert net.cnn.weights[0].grad.nbytes in {e.self_cpu_memory_usage for e in profile.events()}


@pytest.mark.parametrize("norm", [1, 17])
def test_the_default_initialisation_trains(norm):
    torch.manual_seed(0)
    net, lengths = hf.HMLGSN(300), torch.full((48,), 8)
    left, other = torch.randn(2, 48, 8, 300) * norm / 300**0.5
    shared_words = torch.arange(48) % 9
    right = fill_padding(left, shared_words, other)
    assert net(left, lengths, other, lengths).median() > 0.01
    optimiser = torch.optim.Adam(net.parameters(), 1e-3)
    for _ in range(40):
        optimiser.zero_grad()
        (net(left, lengths, right, lengths) - shared_words / 8).square().mean().backward()
        optimiser.step()
    scores = net.eval()(left, lengths, right, lengths)
    assert torch.corrcoef(torch.stack([scores, shared_words / 8]))[0, 1] > 0.9
