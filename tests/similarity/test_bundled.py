"""The two bundled models, by name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.similarity import parts_of
from hmlgsn_fast.storage.folder import BUNDLED, BUNDLED_NAMES
from tests.models import CORPUS, TEXTS, reference_vectors, tiny_parts

load = SentenceSimilarity.load


def test_the_model_with_no_name_is_en_small():
    assert_array_equal(load().encode(TEXTS), load("en-small").encode(TEXTS))


def test_a_folder_of_the_same_name_still_opens(tmp_path, monkeypatch):
    own = SentenceSimilarity(tiny_parts())
    own.save(tmp_path / "en-small")
    monkeypatch.chdir(tmp_path)
    assert_array_equal(load("en-small").encode(TEXTS), own.encode(TEXTS))


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(FileNotFoundError, match="en-small, en-first"):
        load("en-large")


@pytest.mark.parametrize("name", BUNDLED_NAMES)
def test_it_is_folded_and_equals_the_reference(name):
    model = load(name, precision="float32")
    assert model._encoder.is_folded
    assert_allclose(model.encode(TEXTS), reference_vectors(parts_of(model), TEXTS), atol=1e-5)


@pytest.mark.parametrize("name", BUNDLED_NAMES)
def test_it_puts_a_paraphrase_above_another_topic(name):
    same, near, far = load(name).score(CORPUS[0], [CORPUS[0], "A man plays guitar.", CORPUS[5]])
    assert same == pytest.approx(1)
    assert same > near > far >= 0


def test_en_small_is_small_and_runs_in_int16_within_a_hundredth():
    assert sum(path.stat().st_size for path in (BUNDLED / "en-small").iterdir()) <= 10**7
    model, exact = load("en-small"), load("en-small", precision="float32").encode(TEXTS)
    assert model.precision == "int16"
    errors = np.linalg.norm(model.encode(TEXTS) - exact, axis=1)
    assert errors.any()
    assert (errors <= 0.01 * np.linalg.norm(exact, axis=1)).all()


@pytest.mark.parametrize(
    ("text", "same", "different"),
    [
        ("The dog chased the cat.", "The cat was chased by the dog.", "The cat chased the dog."),
        ("My card doesn't work", "My card is broken", "My card works"),
        ("Convert USD to EUR", "Change USD into EUR", "Convert EUR to USD"),
        ("A coffee without sugar", "A coffee, no sugar", "A coffee with sugar"),
        ("Where is order 12345?", "Track order 12345", "Where is order 54321?"),
    ],
)
def test_en_small_puts_a_paraphrase_above_a_near_copy_that_differs(text, same, different):
    first, second = load("en-small").score(text, [same, different])
    assert first > second
