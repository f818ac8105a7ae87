import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from hmlgsn_fast.text import default_source
from hmlgsn_fast.text.lexicon import TUNING_FILE, Lexicon
from hmlgsn_fast.text.word_source import VECTORS_FILE
from tests.text.writers import as_fasttext, as_text, random_rows

WORDS = [b"a", b"dog", b"barks", b"."]
ROWS = random_rows(4, 64)
TEXTS = ["A dog barks.", "", "dogs zyx a zyx"]
DRAW = [-31.5, -7.5, 112.5]


def vectors_of(lexicon, texts=TEXTS):
    return lexicon.lookup(lexicon.tokenize(texts))


@pytest.fixture
def words(read):
    return Lexicon.from_vectors(read(as_text(WORDS, ROWS)))


@pytest.fixture(params=["default", "stemmed", "fasttext"])
def lexicon(request, read):
    if request.param == "default":
        return Lexicon.default(mean_norm=4)
    if request.param == "stemmed":
        return Lexicon.from_vectors(read(as_text(WORDS, ROWS)), stem=True, mean_norm=4)
    return Lexicon.from_vectors(read(as_fasttext(WORDS, random_rows(54, 8))), mean_norm=4)


def test_default_rows_are_those_of_the_file():
    table = load_file(default_source.checked_file(default_source.TABLE_FILE))["embedding.weight"]
    rows = Lexicon.default().rows([0, 31_999, 5])
    assert_array_equal(rows, table[[0, 31_999, 5]].astype(np.float32), strict=True)


def test_mean_norm_rescales_the_table(lexicon):
    norms = np.linalg.norm(lexicon.rows(np.arange(lexicon.size)), axis=1)
    assert norms.mean() == pytest.approx(4, rel=1e-5)


@pytest.mark.parametrize("tuned", [False, True])
def test_saving_and_pickling_are_exact(lexicon, tuned):
    if tuned:
        lexicon = lexicon.with_rows(lexicon.tokenize(["a dog"]).ids, random_rows(2, lexicon.dim))
    description, files = lexicon.to_stored()
    loaded = Lexicon.from_stored(json.loads(json.dumps(description)), files)
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert_array_equal(vectors_of(copy), vectors_of(lexicon), strict=True)
        assert copy.fingerprint == lexicon.fingerprint


def test_the_default_table_travels_by_name():
    lexicon = Lexicon.default()
    description, files = lexicon.to_stored()
    assert not files
    assert len(pickle.dumps(lexicon)) < 1000
    with pytest.raises(ValueError, match="checksums"):
        Lexicon.from_stored({**description, "sha256": {"table": "0" * 64}}, files)


def test_a_changed_default_table_is_refused(monkeypatch):
    monkeypatch.setitem(default_source.CHECKSUMS, default_source.TABLE_FILE, "0" * 64)
    with pytest.raises(OSError, match=r"checksum.*pip install"):
        default_source.DefaultSource()


def test_fingerprints_tell_lexicons_apart(read, words):
    vectors = read(as_text(WORDS, ROWS))
    others = [
        Lexicon.default(),
        Lexicon.from_vectors(vectors, stem=True),
        Lexicon.from_vectors(vectors, mean_norm=1),
        Lexicon.from_vectors(read(as_text(WORDS, -ROWS))),
        Lexicon.from_vectors(read(as_text(WORDS[::-1], ROWS))),
        words.with_rows([0], ROWS[1:2]),
    ]
    assert Lexicon.from_vectors(vectors).fingerprint == words.fingerprint
    assert len({lexicon.fingerprint for lexicon in [words, *others]}) == 7


def test_unknown_words_get_lasting_vectors_of_their_own_and_a_warning(words):
    with pytest.warns(UserWarning, match="no word that the word vectors know"):
        first, second, again = vectors_of(words, ["zyx", "qqq zyx"])
    assert_array_equal(first, again)
    assert abs(first @ second) < 0.5 * (first @ first)
    assert np.linalg.norm(first) == pytest.approx(np.linalg.norm(ROWS, axis=1).mean())
    # Saved models depend on this draw: the first bytes of SHAKE-128("zyx"), less 127.5.
    assert_allclose(first[:3] / first[0], np.array(DRAW) / DRAW[0], rtol=1e-6)


@pytest.mark.filterwarnings("error")
def test_fasttext_gives_unseen_words_their_ngrams(read, words):
    vectors = read(as_fasttext(WORDS, random_rows(54, 8)))
    assert_array_equal(vectors_of(Lexicon.from_vectors(vectors), ["Zyx"]), [vectors["zyx"]])
    assert len(vectors_of(words, ["", "a zyx", ""])) == 2


def test_unknown_words_stay_finite_beside_the_largest_floats(read):
    lexicon = Lexicon.from_vectors(read(b"a 3e38 3e38 3e38 3e38\n"))
    assert np.isfinite(vectors_of(lexicon, ["a zyx"])).all()


def test_tuned_rows_are_within_half_a_step_and_build_on_each_other(words):
    first, second = ROWS[[3, 1]] + random_rows(2, 64, seed=1), ROWS[[1, 0]] * [[2], [1]]
    tuned = words.with_rows([3, 1], first).with_rows([1, 0], second)
    wanted = np.stack([ROWS[0], second[0], ROWS[2], first[0]])
    half_steps = np.abs(wanted - ROWS).max(axis=1, keepdims=True) / 254
    assert (np.abs(tuned.rows(range(4)) - wanted) <= half_steps * 1.001).all()
    assert_array_equal(words.rows(range(4)), ROWS)


@pytest.mark.parametrize(
    ("ids", "rows"), [([0, 0], ROWS[:2]), ([4], ROWS[:1]), ([0], ROWS), ([0], ROWS[:1] * np.nan)]
)
def test_bad_tuned_rows(words, ids, rows):
    with pytest.raises(ValueError, match=r"distinct|shape|NaN"):
        words.with_rows(ids, rows)


def test_a_wholly_tuned_default_table_saves_a_byte_a_number():
    _, files = Lexicon.default().with_rows(range(32_000), np.ones((32_000, 256))).to_stored()
    assert sum(array.nbytes for array in files[TUNING_FILE].values()) < 8.5e6


@pytest.mark.parametrize("name", [VECTORS_FILE, TUNING_FILE])
def test_damaged_arrays_are_refused(words, name):
    description, files = words.with_rows([0, 1], ROWS[2:]).to_stored()
    arrays = files.pop(name)
    with pytest.raises(ValueError, match=f"lack '{name}'"):
        Lexicon.from_stored(description, files)
    for key, array in arrays.items():
        with pytest.raises(ValueError, match="vectors cannot be used"):
            Lexicon.from_stored(description, {**files, name: {**arrays, key: array[None]}})


@pytest.mark.parametrize(
    "change", [{"kind": "new"}, {"size": 5}, *({"scale": s} for s in (None, 0, 1e-50, 1e39))]
)
def test_a_damaged_description_is_refused(words, change):
    description, files = words.to_stored()
    with pytest.raises(ValueError, match="vectors cannot be used"):
        Lexicon.from_stored({**description, **change}, files)
    with pytest.raises(ValueError, match="lack 'kind'"):
        Lexicon.from_stored({}, files)


@pytest.mark.parametrize("stem", [False, True])
def test_a_cased_table_gives_each_spelling_its_own_row(read, stem):
    words = [b"us", b"US", b"iPhone", b"Paris", b"dog"]
    vectors = read(as_text(words, 1 + random_rows(5, 64) / 10))
    lexicon = Lexicon.from_vectors(vectors, stem=stem)
    for each in (lexicon, pickle.loads(pickle.dumps(lexicon))):
        tokens = each.tokenize(["US us Us iPhone paris PARIS DOG Zyx zyx"])
        assert tokens.ids.tolist() == [1, 0, 0, 2, 3, 3, 4, 5, 5]
    uncased = Lexicon.from_vectors(vectors, stem=stem, cased=False)
    assert uncased.tokenize(["US iPhone"]).ids.tolist() == [0, 5]
    assert uncased.fingerprint != lexicon.fingerprint
