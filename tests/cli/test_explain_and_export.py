import json
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

from hmlgsn_fast import SentenceSimilarity, reference
from hmlgsn_fast.cli.heat_map import save_heat_map
from hmlgsn_fast.inference.calibration import Calibration
from hmlgsn_fast.model.explain import Explanation, Sentence
from tests.inference.test_export import open_onnx
from tests.models import CORPUS, TEXTS, tiny_parts


@torch.no_grad()
def test_matrices_and_winners_equal_the_reference(hmlgsn, model):
    found = json.loads(hmlgsn("explain", *CORPUS[2:4], "--json", "--model", "model").out)
    cnn, vectors, features = model.network.cnn, [], []
    for side, text in zip(("left", "right"), CORPUS[2:4], strict=True):
        words = torch.from_numpy(model.word_vectors(text)[0])
        local, winner = reference.conv_max_with_winner(words, cnn.weights, cnn.biases)
        assert found[side]["words"] == text.lower().replace(".", " .").split()
        assert found[side]["wins"] == [row.bincount(minlength=3).tolist() for row in winner[0]]
        vectors.append(words[0])
        features.append(local[0])
    for name, (left, right) in {"word_distances": vectors, "local_distances": features}.items():
        expected = 1 - cosine_similarity(left[:, None], right[None], dim=2)
        np.testing.assert_allclose(found[name], expected, atol=1e-5)
    assert found["score"] == pytest.approx(model.score(*CORPUS[2:4])[0])


@torch.no_grad()
def test_the_shown_weights_rebuild_the_sentence_vector(hmlgsn, model):
    gated = SentenceSimilarity(tiny_parts(pooling="signed-gate"))
    gated.save("gated")
    arguments = ("explain", *CORPUS[2:4], "--model", "gated")
    weights = torch.tensor(json.loads(hmlgsn(*arguments, "--json").out)["right"]["weights"])
    means = weights.T @ torch.from_numpy(gated.word_vectors(CORPUS[3])[0]) / len(weights)
    rebuilt = reference.sum_of_means(means, gated.network.signs)
    np.testing.assert_allclose(rebuilt, gated.encode(CORPUS[3]), atol=1e-5)
    name, *shown = hmlgsn(*arguments).out.splitlines()[-4].split()
    assert name == "weight"
    assert list(map(float, shown)) == pytest.approx(weights[:, 0].tolist(), abs=0.005)


def test_the_table_marks_the_nearest_word_and_names_the_winner(hmlgsn, model):
    arguments = ("explain", "dog", "the dog", "--model", "model")
    lines = [line.split() for line in hmlgsn(*arguments).out.splitlines()]
    assert lines[3] == ["the", "dog"]
    assert lines[4][::2] == ["dog", "*0.00"]
    wins = json.loads(hmlgsn(*arguments, "--json").out)["right"]["wins"]
    assert lines[-1] == ["winner", *(str((3, 5, 7)[np.argmax(word)]) for word in wins)]


def test_parts_of_words_are_marked(hmlgsn):
    found = json.loads(hmlgsn("explain", "Life spanned years.", "it", "--json").out)
    assert found["left"]["words"] == ["life", "sp", "-anned", "years", "."]


@torch.no_grad()
@pytest.mark.parametrize(
    ("text", "words", "tokens"),
    [
        ("Take 2 pills", ["take", "2", "p", "-ills"], [0, 2, 3, 4]),
        ("25 or 6", ["2", "-5", "or", "6"], [1, 2, 3, 5]),
        ("a \u03c0", ["a", "\u03c0"], [0, 2]),
        ("\u4e2d a", ["\u4e2d", "a"], [0, 1]),
    ],
)
def test_a_bare_mark_of_a_words_start_is_not_shown(hmlgsn, text, words, tokens):
    found = json.loads(hmlgsn("explain", text, text, "--json", "--model", "en-small").out)
    assert found["left"]["words"] == words
    assert len(found["left"]["weights"]) == len(found["left"]["wins"]) == len(words)
    small = SentenceSimilarity.load("en-small")
    vectors = torch.from_numpy(small.word_vectors(text)[0])
    local = small.network.cnn(reference.unit_length(vectors))
    for name, [rows] in {"word_distances": vectors, "local_distances": local}.items():
        expected = 1 - cosine_similarity(rows[tokens, None], rows[None, tokens], dim=2)
        np.testing.assert_allclose(found[name], expected, atol=1e-5)


def test_words_are_plain_text_in_the_heat_map(model):
    side = Sentence([r"$\broken{$", "$x^2$", "<b>\x1b"], np.ones((3, 1), np.int64), np.ones((3, 0)))
    explanation = Explanation(0.5, side, side, (3,), np.eye(3), np.eye(3))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save_heat_map(explanation, "map.svg")
    picture = Path("map.svg").read_text()
    assert all(f">{word}<" in picture for word in (r"$\broken{$", "$x^2$", r"&lt;b&gt;\x1b"))


@pytest.mark.parametrize("groups", [{}, {"groups": 0}])
def test_the_heat_map_shows_the_gates(hmlgsn, model, groups):
    SentenceSimilarity(tiny_parts(pooling="signed-gate", **groups)).save("gated")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        run = hmlgsn("explain", *CORPUS[2:4], "--model", "gated", "--json", "--plot", "map.svg")
    picture, weights = Path("map.svg").read_text(), json.loads(run.out)["right"]["weights"]
    assert picture.count(">gate 1<") == 2
    assert all(f">{value:z.2f}<" in picture for value in np.ravel(weights))


def test_a_model_without_a_convolution_has_one_matrix(hmlgsn, model):
    SentenceSimilarity(tiny_parts(groups=0)).save("model")
    status, out, _ = hmlgsn("explain", "a man", "a dog", "--model", "model", "--plot", "map.png")
    assert status == 0
    assert "word vectors" in out
    assert "local features" not in out
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("text", ["", "man " * 101])
def test_an_empty_or_very_long_sentence_is_refused(hmlgsn, model, text):
    status, _, err = hmlgsn("explain", "a man", text, "--model", "model")
    assert status == 2
    assert "second sentence" in err


def test_the_exported_bundled_model_gives_its_vectors_and_scores(hmlgsn, model):
    assert hmlgsn("export", "--output", "model.onnx").status == 0
    bundled, runtime = SentenceSimilarity.load(precision="float32"), open_onnx("model.onnx")
    words, lengths = bundled.word_vectors(TEXTS)
    [vectors] = runtime.run(None, {"words": words, "lengths": lengths})
    np.testing.assert_allclose(vectors, bundled.encode(TEXTS), atol=1e-4, rtol=0)

    metadata = runtime.get_modelmeta().custom_metadata_map
    config, knots = json.loads(metadata["network"]), json.loads(metadata["calibration"])
    distances = reference.distance(*map(torch.tensor, (vectors[:1], vectors)), config["metric"])
    scores = reference.similarity(distances, config["metric"], config["scale"])
    if knots:
        scores = Calibration.from_dict(knots)(distances.numpy())
    np.testing.assert_allclose(scores, bundled.score(TEXTS[0], TEXTS), atol=1e-4)
