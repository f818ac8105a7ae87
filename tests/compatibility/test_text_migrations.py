"""What changes, and what does not, when older models, vectors and training states are opened."""

import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.cli import main
from hmlgsn_fast.migrations.training_states import OldRun
from hmlgsn_fast.model.parts import ModelParts, load_model
from hmlgsn_fast.storage.folder import ROUTER, read_folder
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.training import routing
from tests.compatibility.test_stored import V1, V3, V4, expected, recorded_run
from tests.training.conftest import press_ctrl_c, steps  # noqa: F401

TEXTS = ["a dog", "ನನ್ನ ಕಾರ್ಡ್ ಕಳೆದುಹೋಗಿದೆ", "ಇಂದು ಹವಾಮಾನ ಚೆನ್ನಾಗಿದೆ"]

pytestmark = pytest.mark.filterwarnings("ignore:some texts (have no word|are mostly)")


def test_an_older_model_keeps_spelling_unknown_scripts(tmp_path):
    SentenceSimilarity.load(V1 / "default-table").save(tmp_path)
    for folder in (V1 / "default-table", tmp_path):
        assert not load_model(folder).lexicon.tokenize(TEXTS).unseen


def test_stale_rows_of_saved_vectors_are_encoded_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = load_model()
    description, files = parts.lexicon.to_stored()
    spelling = Lexicon.from_stored({**description, "hashed_scripts": False}, files)
    SentenceSimilarity(replace(parts, lexicon=spelling)).save("old")
    Path("texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    assert main(["encode", "-i", "texts.txt", "-o", "old.npy", "--model", "old"]) == 0
    model = SentenceSimilarity.load()
    assert (np.load("old.npy") == model.encode(TEXTS)).all(axis=1).tolist() == [True, False, False]
    assert model.search(TEXTS, TEXTS, vectors="old.npy") == model.search(TEXTS, TEXTS)


def test_saving_an_older_model_again_removes_its_hashes(tmp_path):
    assert b"training_pair_hashes" in (V3 / "router/hmlgsn.json").read_bytes()
    pickled = pickle.loads((V3 / "pickles/router.pkl").read_bytes())
    for model in (SentenceSimilarity.load(V3 / "router"), pickled):
        model.save(tmp_path)
        assert b"hashes" not in (tmp_path / "hmlgsn.json").read_bytes() + pickle.dumps(model)


def test_an_older_router_of_centres_gets_probabilities():
    stored = read_folder(V3 / "router")
    centres = stored.files[ROUTER]["centres"]
    stored.files[ROUTER] = {**stored.files[ROUTER], "weight": centres}
    weight = ModelParts.from_stored(stored).router.weight
    np.testing.assert_array_equal(weight, centres * routing.CENTRE_SCALE)


@pytest.mark.parametrize(("began_in", "is_hashed"), [(1, False), (2, False), (None, True)])
def test_a_run_reads_unknown_scripts_as_it_began_to(began_in, is_hashed):
    assert OldRun(began_in).adapted_lexicon(Lexicon.default()).hashes_scripts == is_hashed


@pytest.mark.parametrize(("home", "run"), [(V1, "matches"), (V1, "yes-or-no"), (V4, "continued")])
def test_an_older_run_can_be_stopped_again(home, run, steps, tmp_path, monkeypatch):  # noqa: F811
    out = shutil.copytree(home / "interrupted" / run, tmp_path / "out")
    arguments, scores = recorded_run(home, run)
    monkeypatch.chdir(V1)
    steps.actions[1] = press_ctrl_c
    assert [main([*arguments, "--out", str(out), "--resume"]) for _ in range(2)] == [130, 0]
    texts = expected(V1)["texts"]
    np.testing.assert_allclose(
        SentenceSimilarity.load(out).score(texts[0], texts), scores, atol=1e-4
    )
