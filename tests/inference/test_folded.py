"""Folded inference gives the modules' result, whatever its table has seen."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch

import hmlgsn_fast as hf
from hmlgsn_fast import reference
from hmlgsn_fast.inference import folded
from hmlgsn_fast.inference.folded import FoldedEncoder
from hmlgsn_fast.model import weights
from hmlgsn_fast.ops.lengths import pad
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.text.native import engine
from hmlgsn_fast.text.token_cache import TokenCache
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


@pytest.fixture(params=engine.instruction_sets(), ids=lambda kernels: kernels.name)
def instruction_set(request, monkeypatch):
    monkeypatch.setattr(folded, "kernels", lambda: request.param)


def encoder_of(net, lexicon, *options):
    return FoldedEncoder(net.config, weights.to_arrays(net), lexicon, *options)


@torch.no_grad()
def reference_vectors(net, lexicon, texts):
    tokens = lexicon.tokenize(texts)
    lengths = torch.from_numpy(tokens.lengths)
    words = pad(torch.from_numpy(lexicon.lookup(tokens)), lengths)
    return reference.encode(net, words, lengths).numpy()


@pytest.mark.parametrize("precision", folded.PRECISIONS)
@pytest.mark.parametrize(
    "options",
    [
        {"groups": 16, "hidden_size": 50},
        {"groups": 0},
        {"groups": 19, "widths": (9, 1), "bidirectional": False},
        {"pooling": "mean"},
        {"residual": True},
        {"pooling": "signed-gate", "groups": 16, "hidden_size": 32},
        {"pooling": "signed-gate", "groups": 0, "hidden_size": 37, "bidirectional": False},
        {"pooling": "mean", "residual": True, "groups": 16, "hidden_size": 64},
    ],
    ids=str,
)
def test_every_covered_variant(instruction_set, lexicon, options, precision):
    net = make_network(FEATURES, **options)
    encoder = encoder_of(net, lexicon, precision)
    assert encoder.precision == precision
    for batch in (texts(0), [*texts(1), " ".join(texts(2, 20))]):
        found, expected = encoder.encode(batch), reference_vectors(net, lexicon, batch)
        if precision == "float32":
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
        errors, norms = np.linalg.norm([found - expected, expected], axis=2)
        assert (errors <= 0.003 * norms).all()
        np.testing.assert_array_equal([encoder.encode([text])[0] for text in batch], found)
    assert encoder.encode([]).shape == (0, net.output_size)


@pytest.mark.parametrize("features", [1, 2, 3, 64, 65])
def test_signed_gates_roll_any_width_and_read_a_zero_vector(instruction_set, features, tmp_path):
    rows = np.random.default_rng(0).normal(size=(80, features)) * (np.arange(80) != 7)[:, None]
    path = tmp_path / "words.txt"
    path.write_text("".join(f"w{i} {' '.join(map(str, row))}\n" for i, row in enumerate(rows)))
    lexicon = Lexicon.from_vectors(hf.load_vectors(path))
    net, batch = make_network(features, pooling="signed-gate"), [*texts(), "w7"]
    expected = reference_vectors(net, lexicon, batch)
    np.testing.assert_allclose(encoder_of(net, lexicon).encode(batch), expected, 1e-5, 1e-5)


def test_what_is_not_covered():
    assert weights.foldable(make_network())
    others = [make_network(cell="lstm"), make_network(backend="reference"), make_network().double()]
    assert not any(map(weights.foldable, others))


@pytest.mark.parametrize("precision", folded.PRECISIONS)
def test_a_long_list_has_the_same_bits_on_any_threads(lexicon, precision, threads):
    net = make_network(FEATURES)
    encoder = encoder_of(net, lexicon, precision)
    batch = [f"w0 {text} new{i}" for i, text in enumerate(texts(0, 99) * 90)]
    found = encoder.encode(batch)
    torch.set_num_threads(1)
    fresh = encoder_of(net, deepcopy(lexicon), precision)
    np.testing.assert_array_equal(fresh.encode(batch), found)
    np.testing.assert_array_equal(encoder.encode(batch[-1:])[0], found[-1])


@pytest.mark.parametrize(("table_bytes", "cache_bytes"), [(1, 10**6), (20_000, 10**6), (10**6, 0)])
def test_small_caches_stay_small_and_give_the_same_bits_from_many_threads(
    lexicon, table_bytes, cache_bytes, monkeypatch
):
    net, batches = make_network(FEATURES), [texts(seed, 10) for seed in range(24)]
    expected = list(map(encoder_of(net, lexicon).encode, batches))
    cache = TokenCache(lexicon._source.split, lexicon.size, cache_bytes)
    monkeypatch.setattr(lexicon, "_cache", cache)
    monkeypatch.setattr(folded, "TABLE_BYTES", table_bytes)
    small = encoder_of(net, lexicon)
    with ThreadPoolExecutor(4) as pool:
        for actual, wanted in zip(pool.map(small.encode, batches), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


def test_a_table_is_replaced_after_the_text_that_fills_it(lexicon, monkeypatch):
    tables, new = [], engine.Table
    monkeypatch.setattr(engine, "Table", lambda *sizes: tables.append(new(*sizes)) or tables[-1])
    monkeypatch.setattr(folded, "TABLE_BYTES", 20_000)
    encoder = encoder_of(make_network(FEATURES), lexicon)
    encoder.encode([f"w0 new{i}" for i in range(400)])  # narrow vectors pad less, so more rows fit
    assert len(tables) > 5
    assert {table.room() for table in tables[:-1]} == {-1}


@pytest.mark.parametrize("options", [{"residual": True}, {"pooling": "signed-gate"}])
def test_the_engine_checks_the_shape_of_each_weight(options):
    config = hf.HMLGSN(6, 2, hidden_size=3, **options).config
    weights = {name: np.ones(shape, np.float32) for name, shape in config.weight_shapes().items()}
    assert folded.kernels().pack(config, weights, int16=False) is not None
    for name, values in weights.items():
        for wrong in (values[1:], values[..., :0], values[None]):
            with pytest.raises(ValueError, match=f"{name} has shape"):
                folded.kernels().pack(config, weights | {name: wrong}, int16=False)
        with pytest.raises(ValueError, match=f"has no {name}"):
            folded.kernels().pack(
                config, {key: v for key, v in weights.items() if key != name}, int16=False
            )
