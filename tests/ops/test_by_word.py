"""`encode_ids` equals `encode` of the embedded ids, by either path."""

import copy
from unittest import mock

import pytest
import torch
from torch import nn
from torch.autograd import gradcheck, gradgradcheck

from hmlgsn_fast import reference
from hmlgsn_fast.ops import by_word
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.lengths import unpad
from tests.nn.test_hmlgsn import VARIANTS, make_network

from .harness import assert_accurate

pytestmark = pytest.mark.usefixtures("cpu_target")
LENGTHS = torch.tensor([(5 * i) % 12 for i in range(30)])


def make(features=6, embedding=(), **options):
    net = make_network(features, **options)
    return net, nn.Embedding(20, features, **dict(embedding)), torch.randint(19, (30, 12))


def results(encode, net, embedding, dtype=torch.float32):
    both = copy.deepcopy(nn.ModuleList([net, embedding])).to(dtype)
    torch.manual_seed(1)  # for dropout
    out = encode(*both)
    grads = torch.autograd.grad(out.sin().sum(), [p for p in both.parameters() if p.requires_grad])
    return [out, *(grad.to_dense() for grad in grads)]


def assert_matches(net, embedding, ids, lengths=LENGTHS, by_table=True, plain=reference.encode):
    def ordinary(net, embedding):
        return plain(net, embedding(ids), lengths)

    with mock.patch.object(by_word, "encode", wraps=by_word.encode) as spy:
        actual = results(lambda net, e: net.encode_ids(ids, lengths, e), net, embedding)
    assert spy.called == by_table
    if not by_table:
        return torch.testing.assert_close(actual, results(ordinary, net, embedding))
    expected = results(ordinary, net, embedding, torch.float64), results(ordinary, net, embedding)
    for values in zip(actual, *expected, strict=True):
        assert_accurate(*values)


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant(name):
    assert_matches(*make(**VARIANTS[name]), by_table=name != "no recurrence")


def test_the_papers_model_on_threads(threads):
    assert_matches(*make(300, groups=16, hidden_size=50))


@pytest.mark.parametrize(
    "options", [{"padding_idx": 3}, {"sparse": True}, {"_freeze": True}], ids=str
)
def test_embeddings_that_it_covers(options):
    net, embedding, ids = make(embedding=options)
    assert_matches(net, embedding, ids.int())
    assert_matches(net, embedding, ids, None)
    if embedding.weight.requires_grad:
        assert_matches(net.requires_grad_(False), embedding, ids)


@pytest.mark.parametrize(
    "reason", ["max_norm", "scale_grad_by_freq", "hook", "dropout", "few words"]
)
def test_the_rest_takes_the_ordinary_path(reason):
    net, embedding, ids = make(embedding={reason: True} if "_" in reason else {})
    if reason == "hook":
        embedding.register_forward_hook(lambda _, __, out: out.cumsum(1))
    lengths = LENGTHS.clamp(max=1) if reason == "few words" else LENGTHS
    assert_matches(net.train(reason == "dropout"), embedding, ids, lengths, False, type(net).encode)


def test_signed_gates_read_a_zero_vector_and_a_frozen_table():
    for embedding in ({"padding_idx": 3}, {"_freeze": True}):
        assert_matches(*make(embedding=embedding, pooling="signed-gate"))


def test_packed_ids_and_a_plain_table():
    net, embedding, ids = make()
    expected = net.encode_ids(ids, LENGTHS, embedding)
    assert torch.equal(net.encode_ids(unpad(ids, LENGTHS), LENGTHS, embedding.weight), expected)


@pytest.mark.parametrize("pooling", ["last", "signed-gate"])
def test_gradcheck_and_gradgradcheck(pooling):
    net, embedding, ids = make(2, groups=2, hidden_size=2, widths=(3, 1), pooling=pooling)
    ids, lengths = ids[:, :3], torch.full((30,), 3)
    tensors = [embedding.double().weight, *net.double().parameters()]
    assert by_word.saves_work(ids.numel(), 19)
    assert gradcheck(lambda *_: net.encode_ids(ids, lengths, embedding).sum(0), tensors)
    assert gradgradcheck(
        lambda *_: net.encode_ids(ids, lengths, embedding), tensors, fast_mode=True
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda ids: ids.float(), TypeError, "int32 or int64"),
        (lambda ids: ids[None], ValueError, "sentences, positions"),
        (lambda ids: ids[:, :5], ValueError, "only 5 positions"),
        (lambda ids: ids + 2, IndexError, "out of range"),
    ],
)
def test_bad_ids(change, error, message):
    net, embedding, ids = make()
    with pytest.raises(error, match=message):
        net.encode_ids(change(ids), LENGTHS, embedding)


@pytest.mark.parametrize("sentences", [2, 30])
@pytest.mark.parametrize("padding", [-1, 20])
def test_padding_may_hold_any_id(sentences, padding):
    net, embedding, ids = make()
    ids, lengths = ids[:sentences], LENGTHS[:sentences]
    padded = torch.where(torch.arange(12) < lengths[:, None], ids, padding)
    for table in (embedding, embedding.weight):
        assert torch.equal(*(net.encode_ids(each, lengths, table) for each in (padded, ids)))
        with pytest.raises(IndexError):
            net.encode_ids(padded, lengths.clamp(min=1), table)


def test_nothing_is_saved_without_gradients():
    net, embedding, ids = make()
    with mock.patch.object(cpu, "rnn_forward", wraps=cpu.rnn_forward) as spy, torch.no_grad():
        net.encode_ids(ids, LENGTHS, embedding)
    call, saved_rows = spy.call_args.args
    assert saved_rows is None
    assert call.weights.kind == "by word"


def test_a_data_parallel_replica_whose_weights_are_plain_attributes():
    net, embedding, ids = make()
    expected, replica = (
        net.encode_ids(ids, LENGTHS, embedding),
        net.rnn._replicate_for_data_parallel(),
    )
    for name, values in net.rnn.named_parameters():
        setattr(replica, name, values * 1)
    net.rnn = replica
    assert not list(replica.parameters())
    assert torch.equal(net.encode_ids(ids, LENGTHS, embedding), expected)
