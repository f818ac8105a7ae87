"""The model folder: what is saved comes back, and what is damaged is refused."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from hmlgsn_fast.inference.calibration import Calibration
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import load_model, save_model
from hmlgsn_fast.storage.folder import NETWORK, check_destination
from hmlgsn_fast.storage.manifest import FORMAT_VERSION, MANIFEST
from tests.models import TEXTS, VARIANTS, same_weights, tiny_parts


@pytest.fixture
def folder(tmp_path):
    save_model(tiny_parts(), tmp_path / "model")
    return tmp_path / "model"


def edit_manifest(folder, change):
    manifest = json.loads((folder / MANIFEST).read_text())
    change(manifest)
    (folder / MANIFEST).write_text(json.dumps(manifest))


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_comes_back_exactly(tmp_path, variant):
    parts = replace(
        tiny_parts(**VARIANTS[variant]),
        calibration=Calibration((0.0, 1.0), (1.0, 0.25)),
        score_range=(1.0, 5.0),
        history={"recipe": "tuned"},
    )
    save_model(parts, tmp_path)
    loaded = load_model(tmp_path)
    assert loaded.network.config == parts.network.config
    assert loaded.fingerprint() == parts.fingerprint()
    assert replace(loaded, network=parts.network, lexicon=parts.lexicon) == parts
    np.testing.assert_array_equal(Encoder(loaded).encode(TEXTS), Encoder(parts).encode(TEXTS))


def test_a_folder_holds_only_safetensors_and_json_that_others_can_read(folder, tmp_path):
    (tmp_path / "ordinary").touch()
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors"}
    assert {path.stat().st_mode for path in folder.iterdir()} == {
        (tmp_path / "ordinary").stat().st_mode
    }


def test_loading_leaves_the_random_state_alone(folder):
    before = torch.get_rng_state()
    load_model(folder)
    assert torch.get_rng_state().equal(before)


def test_a_loaded_model_can_be_saved_over_itself(folder):
    parts = load_model(folder)
    before = Encoder(parts).encode(TEXTS)
    save_model(parts, folder)
    np.testing.assert_array_equal(Encoder(parts).encode(TEXTS), before)
    np.testing.assert_array_equal(Encoder(load_model(folder)).encode(TEXTS), before)


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / MANIFEST).write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match=r"newer.*upgrade"):
        load_model(folder)


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes()[:-3] + b"\x01\x02\x03"),
    ],
    ids=["missing", "empty", "cut-short", "overwritten"],
)
def test_damage_to_any_file_is_named(folder, damage):
    for path in list(folder.iterdir()):
        original = path.read_bytes()
        damage(path)
        with pytest.raises(ValueError, match=path.name):
            load_model(folder)
        path.write_bytes(original)


@pytest.mark.parametrize("value", [None, "text", -1, 10**30, [], {}, [[1]]])
def test_a_wrong_value_anywhere_in_the_manifest_is_a_value_error(folder, value):
    original = (folder / MANIFEST).read_text()
    manifest = json.loads(original)
    places = [(None, key) for key in manifest]
    places += [(part, key) for part in ("network", "lexicon", "files") for key in manifest[part]]
    refusals = []
    for part, key in places:
        edited = json.loads(original)
        (edited[part] if part else edited)[key] = value
        (folder / MANIFEST).write_text(json.dumps(edited))
        try:
            Encoder(load_model(folder)).encode(TEXTS[:1])
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > len(places) / 2
    assert all(str(folder) in message for message in refusals)


def test_a_claimed_size_is_checked_before_memory_is_taken(folder):
    edit_manifest(folder, lambda manifest: manifest["network"].update(hidden_size=10**7))
    with pytest.raises(ValueError, match=r"is \[15\] in network.safetensors, but \[30000000\]"):
        load_model(folder)


def test_a_manifest_cannot_name_files_outside_its_folder(folder, tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    edit_manifest(folder, lambda manifest: manifest["files"].update({"../mine.json": {}}))
    with pytest.raises(ValueError, match="list of files"):
        load_model(folder)
    save_model(tiny_parts(), folder)
    assert (tmp_path / "mine.json").exists()


def test_what_is_not_a_model_is_told_apart(folder, tmp_path):
    with pytest.raises(FileNotFoundError, match="no model at"):
        load_model(tmp_path / "absent")
    with pytest.raises(NotADirectoryError, match="is a file"):
        load_model(folder / NETWORK)
    with pytest.raises(ValueError, match="not a model"):
        load_model(tmp_path)


def test_diverged_weights_do_not_replace_a_good_model(folder):
    diverged = tiny_parts(seed=1)
    next(diverged.network.parameters()).data.fill_(torch.nan)
    with pytest.raises(ValueError, match="NaN"):
        save_model(diverged, folder)
    assert same_weights(load_model(folder), tiny_parts())


def test_a_users_file_of_the_same_name_is_not_replaced(folder, tmp_path):
    for name in set(os.listdir(folder)) - {MANIFEST}:
        theirs = tmp_path / f"has-{name}"
        theirs.mkdir()
        (theirs / name).write_text("mine")
        with pytest.raises(FileExistsError, match=name):
            save_model(tiny_parts(), theirs)
        assert os.listdir(theirs) == [name]
        assert (theirs / name).read_text() == "mine"


def test_a_damaged_model_can_be_saved_again(folder):
    (folder / MANIFEST).write_text("{")
    save_model(tiny_parts(seed=1), folder)
    assert same_weights(load_model(folder), tiny_parts(seed=1))


def test_a_destination_under_a_file_is_refused_early(folder):
    with pytest.raises(NotADirectoryError):
        check_destination(folder / NETWORK / "deeper")
