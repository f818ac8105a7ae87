"""Folded inference gives the modules' result, whatever its table has seen."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import hmlgsn_fast as hf
from hmlgsn_fast import reference
from hmlgsn_fast.inference.folded import FoldedEncoder
from hmlgsn_fast.ops.lengths import pad
from hmlgsn_fast.text.lexicon import Lexicon
from tests.nn.test_hmlgsn import make_network

FEATURES = 21


@pytest.fixture(scope="module")
def lexicon(tmp_path_factory):
    rows = np.random.default_rng(0).normal(size=(60, FEATURES))
    path = tmp_path_factory.mktemp("vectors") / "words.txt"
    path.write_text("".join(f"w{i} {' '.join(map(str, row))}\n" for i, row in enumerate(rows)))
    return Lexicon.from_vectors(hf.load_vectors(path))


def texts(seed=0, count=40):
    """A known word, then up to 29 more, a quarter of them unknown; and one empty text."""
    random = np.random.default_rng(seed)
    words = (random.integers(80, size=random.integers(30)) for _ in range(count))
    return ["", *(" ".join(f"w{i}" for i in (0, *ids)) for ids in words)]


def assert_like_the_modules(encoder, net, lexicon, seed=0):
    tokens = lexicon.tokenize(texts(seed))
    lengths = torch.from_numpy(tokens.lengths)
    with torch.no_grad():
        expected = reference.encode(
            net, pad(torch.from_numpy(lexicon.lookup(tokens)), lengths), lengths
        )
    np.testing.assert_allclose(encoder.encode(tokens), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"groups": 16, "hidden_size": 50},
        {"groups": 0},
        {"groups": 19, "widths": (9, 1), "bidirectional": False},
        {"pooling": "mean"},
        {"residual": True},
        {"pooling": "mean", "residual": True, "groups": 16, "hidden_size": 64},
    ],
    ids=str,
)
def test_every_covered_variant(target, lexicon, options):
    net = make_network(FEATURES, **options)
    encoder = FoldedEncoder(net, lexicon)
    for seed in (0, 1):
        assert_like_the_modules(encoder, net, lexicon, seed)
    assert encoder.encode(lexicon.tokenize([])).shape == (0, net.output_size)


def test_what_is_not_covered():
    assert FoldedEncoder.covers(make_network())
    others = [make_network(cell="lstm"), make_network(backend="reference"), make_network().double()]
    assert not any(map(FoldedEncoder.covers, others))


def test_it_follows_every_weight(lexicon):
    net = make_network(FEATURES, residual=True)
    encoder = FoldedEncoder(net, lexicon)
    for parameter in net.parameters():
        assert_like_the_modules(encoder, net, lexicon)
        parameter.data.neg_()
    assert_like_the_modules(pickle.loads(pickle.dumps(encoder)), net, lexicon)


@pytest.mark.parametrize("table_bytes", [1, 20_000])
def test_a_small_table_stays_small_and_gives_the_same_bits_from_many_threads(lexicon, table_bytes):
    net = make_network(FEATURES)
    batches = [lexicon.tokenize(texts(seed, 10)) for seed in range(24)]
    expected = [FoldedEncoder(net, lexicon).encode(tokens) for tokens in batches]
    small = FoldedEncoder(net, lexicon, table_bytes)
    with ThreadPoolExecutor(4) as pool:
        for actual, wanted in zip(pool.map(small.encode, batches), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)
    entries = small._table.entries
    assert len(entries) - 1 <= max(30, table_bytes // entries[0].nbytes)
