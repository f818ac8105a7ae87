"""Texts to vectors on a GPU, and the same code on CPU tensors."""

from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from hmlgsn_fast import HMLGSN, SentenceSimilarity
from hmlgsn_fast._support.devices import resolve_device
from hmlgsn_fast.model import modules
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import load_model
from tests.models import EXAMPLES, TEXTS, VARIANTS, reference_vectors, tiny_parts


def gpu_encoder(device, parts):
    parts.network.to(device)
    return modules.ModuleEncoder(parts.network, parts.lexicon, str(device))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("table_bytes", [modules.TABLE_BYTES["cuda"], 2000], ids=["whole", "part"])
def test_every_variant_equals_the_reference(device, variant, table_bytes, monkeypatch):
    monkeypatch.setattr(modules, "WORDS_PER_GPU_BATCH", 20)
    monkeypatch.setattr(modules, "WORDS_PER_BATCH", 20)
    monkeypatch.setitem(modules.TABLE_BYTES, device.type, table_bytes)
    parts = tiny_parts(**VARIANTS[variant])
    texts = ["an ocelot", *TEXTS, "the okapi and the ocelot"]
    expected = reference_vectors(parts, texts)
    model = gpu_encoder(device, parts)
    assert_allclose(model.encode(texts), expected, atol=1e-5)
    assert len(model._table) > 1
    assert np.array_equal(model.encode(["", ""]), np.zeros_like(expected[:2]))


def test_a_call_is_one_upload_of_ids_and_lengths(monkeypatch):
    monkeypatch.setitem(modules.TABLE_BYTES, "cpu", modules.TABLE_BYTES["cuda"])
    model, texts = gpu_encoder(torch.device("cpu"), load_model()), ["a man is playing a guitar"] * 5
    model.encode(texts)  # which uploads the table
    with mock.patch.object(torch, "from_numpy", wraps=torch.from_numpy) as sent:
        model.encode(texts)
    assert [call.args[0].nbytes for call in sent.mock_calls] == [8 * 5 * (6 + 1)]


def test_the_table_follows_the_network_and_is_freed_on_a_cpu(device):
    parts = tiny_parts()
    model = gpu_encoder(device, parts)
    expected = model.encode(TEXTS)
    parts.network.double()
    assert_allclose(model.encode(TEXTS), expected, atol=1e-5)
    assert model._table.dtype is torch.float64
    parts.network.cpu()
    assert_allclose(model.encode(TEXTS), expected, atol=1e-5)
    assert (model._table.device.type, len(model._table)) == ("cpu", 1)


def test_a_network_of_ones_own_gets_zeros_in_the_padding(device):
    parts = tiny_parts()
    parts.network.encode = lambda words, lengths: words.sum(1) / lengths.clamp(min=1)[:, None]
    assert_allclose(gpu_encoder(device, parts).encode(TEXTS), parts.lexicon.means(TEXTS), atol=1e-6)


@pytest.mark.parametrize(("cell", "place"), [("gru", "cpu"), ("lstm", "cuda:0")])
def test_auto_takes_a_gpu_only_for_a_network_that_cannot_be_folded(monkeypatch, cell, place):
    parts = tiny_parts(cell=cell)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(HMLGSN, "to", lambda network, device: network)
    chosen = Encoder.on("auto", parts)
    assert (str(chosen.device), chosen.is_folded) == (place, place == "cpu")
    assert str(resolve_device(chosen.requested_device)) == "cuda:0"
    assert str(Encoder.on("cuda", parts).device) == "cuda:0"


@pytest.mark.filterwarnings("ignore::UserWarning")  # it selects on the pairs that it trains on
def test_fit_learns_and_its_model_loads_on_a_cpu(gpu, tmp_path):
    pairs, model = EXAMPLES / "pairs.csv", SentenceSimilarity(tiny_parts(), str(gpu))
    before = model.evaluate(pairs)["pearson"]
    model.fit(pairs, pairs, settings={"training.epochs": 15, "training.learning_rate": 0.01})
    assert model.evaluate(pairs)["pearson"] > before + 0.1
    model.save(tmp_path)
    on_cpu = SentenceSimilarity.load(tmp_path, device="cpu")
    assert_allclose(on_cpu.encode(TEXTS), model.encode(TEXTS), atol=1e-4)


def test_a_model_loaded_with_auto_still_trains_on_any_gpu(monkeypatch):
    asked = []
    monkeypatch.setattr(
        "hmlgsn_fast.training.train",
        lambda *_, **options: asked.append(options["device"]) or options["start"],
    )
    model = SentenceSimilarity(tiny_parts(), "auto")
    for _ in range(2):
        model.fit([("a man", "a woman", 0.5), ("a dog", "a guitar", 0.1)])
    assert asked == ["auto", "auto"]
