"""int16 stays close to float32 on any text, or the model runs in float32 and says so."""

import pickle

import numpy as np
import pytest

from hmlgsn_fast import SentenceSimilarity, load_pairs, load_vectors
from hmlgsn_fast.cli import main
from hmlgsn_fast.inference import folded
from hmlgsn_fast.text.cuts import MAX_TEXT_CHARACTERS
from hmlgsn_fast.text.lexicon import Lexicon
from tests.models import CORPUS, EXAMPLES, TEXTS, tiny_parts


@pytest.fixture(scope="module")
def models():
    return [SentenceSimilarity.load("en-first", precision=each) for each in (None, "int16")]


def errors(models, texts):
    exact, rounded = (model.encode(texts) for model in models)
    assert [model.precision for model in models] == ["float32", "int16"]
    assert not np.array_equal(exact, rounded)
    return np.linalg.norm(rounded - exact, axis=1) / np.linalg.norm(exact, axis=1)


def in_int16(parts):
    parts.precision = "int16"
    return SentenceSimilarity(parts)


def test_ordinary_sentences(models):
    assert errors(models, CORPUS).max() < 0.003
    assert not models[1].encode("").any()


def test_public_sentences(models, public_data):
    pairs = load_pairs(public_data("stsb") / "stsb/sts-dev.csv")
    assert (
        errors(models, [text for pair in pairs for text in (pair.left, pair.right)]).max() < 0.003
    )


@pytest.mark.filterwarnings("ignore:some texts are mostly")
def test_the_longest_and_the_most_repetitive_texts(models):
    units = [" ".join(CORPUS) + " ", "the ", "not ", "a", "!", "0 ", "dog bites man ", "\U0001f600"]
    texts = [(unit * 50_000)[:size] for unit in units for size in (40, 900, MAX_TEXT_CHARACTERS)]
    words = " ".join(CORPUS).split()
    texts += [" ".join(np.random.default_rng(0).choice(words, 9000))]
    texts += [f"{word} " * count for word in ("got", "indeed", "up by") for count in range(1, 80)]
    assert errors(models, texts).max() < 0.01


def test_only_texts_that_repeat_themselves_are_left_to_float32(models):
    texts = ["got " * 40, " ".join(CORPUS), f"{CORPUS[0]} {'no way ' * 12} {CORPUS[1]}", "got got"]
    assert (errors(models, texts) == 0).tolist() == [True, False, True, False]


def test_word_vectors_of_any_size_fit(tmp_path):
    """The rare ones come after those that the probe sees."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(16400, 4))
    rows[-12:] *= 10.0 ** np.arange(-4, 8)[:, None]
    path = tmp_path / "words.txt"
    path.write_text("".join(f"w{i} {a} {b} {c} {d}\n" for i, (a, b, c, d) in enumerate(rows)))
    options = {"lexicon": Lexicon.from_vectors(load_vectors(path)), "pooling": "mean"}
    models = SentenceSimilarity(tiny_parts(**options)), in_int16(tiny_parts(**options))
    assert errors(models, [f"w1 w{i} w2 w3" for i in range(16388, 16400)]).max() < 0.01


@pytest.mark.parametrize(
    ("gain", "reason"), [(300, "weights are too large"), (8, "rounding moves its vectors")]
)
def test_a_model_that_does_not_fit_runs_in_float32_and_says_so(gain, reason):
    parts = tiny_parts(hidden_size=12)
    parts.network.rnn.weight_hh_l0.data.mul_(gain)
    expected = SentenceSimilarity(parts).encode(TEXTS)
    with pytest.warns(UserWarning, match=f"runs in float32, not int16: .*{reason}"):
        model = in_int16(parts)
    assert model.precision == "float32"
    np.testing.assert_array_equal(model.encode(TEXTS), expected)


def test_so_does_one_that_is_not_folded():
    with pytest.warns(UserWarning, match="runs in float32, not int16"):
        in_int16(tiny_parts(cell="lstm")).encode("a dog")


@pytest.mark.filterwarnings("ignore:this model runs in float32")
@pytest.mark.parametrize("name", tiny_parts(residual=True).config.weight_shapes())
def test_integers_do_not_hide_nan(name):
    model = in_int16(tiny_parts(residual=True))
    model.network.get_parameter(name).data.view(-1)[0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.encode(CORPUS)


def test_the_precision_is_saved_pickled_and_kept_by_fit(tmp_path):
    model = in_int16(tiny_parts())
    model.save(tmp_path)
    for copy in (SentenceSimilarity.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert copy.precision == "int16"
        np.testing.assert_array_equal(copy.encode(CORPUS), model.encode(CORPUS))
    assert SentenceSimilarity.load(tmp_path, precision="float32").precision == "float32"
    model.fit(EXAMPLES / "pairs.csv", settings={"training.epochs": 1}, out=tmp_path / "tuned")
    assert model.precision == SentenceSimilarity.load(tmp_path / "tuned").precision == "int16"
    with pytest.raises(ValueError, match="precision is 'int8'; choose one of 'float32', 'int16'"):
        SentenceSimilarity.load(precision="int8")


def test_the_flag(models, capsys):
    assert main(["score", *CORPUS[:2], "--model", "en-first", "--precision", "int16"]) == 0
    exact, rounded = (float(f"{model.score(*CORPUS[:2])[0]:.6g}") for model in models)
    assert float(capsys.readouterr().out) == rounded != exact


def test_the_best_instruction_set_is_used_unless_one_is_named(monkeypatch):
    monkeypatch.setenv("HMLGSN_ISA", "baseline")
    assert folded.kernels.__wrapped__().name == "baseline"
    monkeypatch.delenv("HMLGSN_ISA")
    assert folded.kernels.__wrapped__().name == folded.engine.instruction_sets()[-1].name
