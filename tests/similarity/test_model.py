"""SentenceSimilarity: encoding, scoring, pickling and threads."""

import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast._support.devices import resolve_device
from hmlgsn_fast.inference.calibration import Calibration
from hmlgsn_fast.model import encoder, modules
from tests.models import CORPUS, TEXTS, VARIANTS, reference_vectors, tiny_parts


@pytest.fixture(scope="module")
def model():
    return SentenceSimilarity(tiny_parts())


@pytest.fixture(scope="module")
def bundled():
    return SentenceSimilarity.load()


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_equals_the_reference_across_chunks_and_batches(variant, monkeypatch):
    monkeypatch.setattr(encoder, "PAIRS_PER_CHUNK", 7)
    monkeypatch.setattr(modules, "WORDS_PER_BATCH", 20)
    parts = tiny_parts(**VARIANTS[variant])
    model, texts = SentenceSimilarity(parts), ["an ocelot", *TEXTS, "the okapi and the ocelot"]
    expected = reference_vectors(parts, texts)
    assert_allclose(model.encode(texts), expected, atol=1e-5)

    distances = parts.network.distance(torch.tensor(expected), torch.tensor(expected).flip(0))
    assert_allclose(model.score(texts, texts[::-1]), parts.network.similarity(distances), atol=1e-5)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize(
    ("call", "total"),
    [
        (lambda model, texts: model.encode(texts), 5002),
        (lambda model, texts: model.score("a", texts), 5003),
        (lambda model, texts: model.score(["a"] * len(texts), texts), 10004),
        (lambda model, texts: model.search("a", texts), 5003),
        (lambda model, texts: model.index(texts), 5002),
    ],
)
def test_cut_texts_are_counted_once_for_a_call(cell, call, total):
    long = "a" + " " * 50_000
    with pytest.warns(UserWarning, match="texts cut") as caught:
        call(SentenceSimilarity(tiny_parts(cell=cell)), [long, *["a"] * 5000, long])
    assert [str(each.message).partition(" texts")[0] for each in caught] == [f"2 of {total}"]


def test_folding_is_chosen_where_it_covers_the_network(model):
    assert model._encoder.is_folded
    assert not SentenceSimilarity(tiny_parts(cell="lstm"))._encoder.is_folded


def test_a_network_in_training_is_encoded_without_dropout_and_left_in_training():
    parts = tiny_parts(cell="lstm", dropout=0.5)
    parts.network.train()
    vectors = encoder.Encoder(parts).encode(TEXTS)
    assert_allclose(vectors, reference_vectors(parts, TEXTS), atol=1e-5)
    assert all(module.training for module in parts.network.modules())


def test_calibration_is_applied():
    parts = replace(tiny_parts(), calibration=Calibration((0.0, 100.0), (1.0, 0.0)))
    vectors = reference_vectors(parts, CORPUS)
    expected = 1 - np.abs(vectors - vectors[0]).sum(axis=1) / 100
    assert_allclose(SentenceSimilarity(parts).score(CORPUS[0], CORPUS), expected, atol=1e-6)


@pytest.mark.parametrize("container", [tuple, iter, np.array, pd.Series])
def test_any_ordered_container_of_texts_is_taken(model, container):
    assert_array_equal(model.encode(container(CORPUS)), model.encode(CORPUS))


def test_a_string_is_one_text_and_meets_all_of_the_other_side(model):
    assert model.encode("a man").shape == (1, 10)
    assert model.score("a man", "a woman").shape == (1,)
    expected = model.score(["a man"] * len(CORPUS), CORPUS)
    assert_allclose(model.score("a man", CORPUS), expected, atol=1e-6)
    assert_allclose(model.score(CORPUS, "a man"), expected, atol=1e-6)


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_a_blank_matches_no_blank(metric):
    model, texts = SentenceSimilarity(tiny_parts(metric=metric)), ["", "a dog", " \u200b"]
    assert model.score(texts, texts[::-1]).tolist() == [0, 1, 0]
    assert model.score("", texts)[::2].tolist() == [0, 0]
    assert not model.similarity(*[model.encode(texts)] * 2)[::2, ::2].any()


def test_no_texts_give_empty_arrays(model):
    assert model.encode([]).shape == (0, 10)
    assert model.score([], []).shape == model.score("a", []).shape == (0,)
    assert [array.shape for array in model.word_vectors([])] == [(0, 0, 8), (0,)]


def test_lists_of_different_lengths_are_refused(model):
    with pytest.raises(ValueError, match="left has 1 texts and right has 2"):
        model.score(["a"], ["b", "c"])


@pytest.mark.parametrize("value", [None, 1984, float("nan"), b"bytes", ["nested"]])
def test_what_is_not_text_is_named_by_its_position(model, value):
    with pytest.raises(TypeError, match=r"right\[5000\]"):
        model.score("a", ["b"] * 5000 + [value])


@pytest.mark.parametrize("texts", [None, 3, b"a", {"a"}, {"a": "b"}, pd.DataFrame({"a": ["b"]})])
def test_what_is_not_a_list_of_texts_is_refused(model, texts):
    with pytest.raises(TypeError, match="expected a list of str"):
        model.encode(texts)


def test_the_constructor_points_to_load():
    with pytest.raises(TypeError, match="load"):
        SentenceSimilarity("folder")


def test_word_vectors_are_the_networks_input(model):
    words, lengths = map(torch.from_numpy, model.word_vectors(TEXTS))
    assert_allclose(model.network.encode(words, lengths).detach(), model.encode(TEXTS), atol=1e-5)


def test_a_weight_changed_in_place_is_seen_and_a_copy_is_not_changed():
    parts = tiny_parts()
    model = SentenceSimilarity(parts)
    before, copy = model.encode(TEXTS), deepcopy(model)
    model.network.cnn.weights[0].data.neg_()
    assert_allclose(model.encode(TEXTS), reference_vectors(parts, TEXTS), atol=1e-5)
    assert_array_equal(copy.encode(TEXTS), before)


def test_a_pickle_outlives_the_folder_that_the_model_came_from(model, tmp_path):
    model.save(tmp_path / "model")
    pickled = pickle.dumps(SentenceSimilarity.load(tmp_path / "model"))
    (tmp_path / "model").rename(tmp_path / "gone")
    assert_array_equal(pickle.loads(pickled).encode(TEXTS), model.encode(TEXTS))


def test_a_fresh_worker_process_takes_a_used_model(bundled):
    expected = bundled.encode(TEXTS)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert_allclose(pool.submit(bundled.encode, TEXTS).result(), expected, atol=1e-6)


@pytest.mark.parametrize("variant", ["bundled", "lstm"])
def test_threads_share_one_model_while_new_words_arrive(variant):
    jobs = [[f"{text} w{job}x{i}" for i, text in enumerate(TEXTS)] for job in range(48)]
    alone, shared = (SentenceSimilarity(tiny_parts(**VARIANTS[variant])) for _ in range(2))
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(shared.encode, jobs))
    assert_allclose(results, [alone.encode(job) for job in jobs], atol=1e-6)


def test_auto_is_this_ranks_gpu_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resolve_device("auto") == torch.device("cpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert resolve_device("auto") == torch.device("cuda:0")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert resolve_device("auto") == torch.device("cuda:1")
    with pytest.raises(ValueError, match="sees 2 GPUs"):
        resolve_device("cuda:2")
    with pytest.raises(ValueError, match="must be auto, cpu"):
        resolve_device("gpu")
