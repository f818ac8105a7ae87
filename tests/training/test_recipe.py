import dataclasses
from pathlib import Path

import pytest

from hmlgsn_fast.training.recipe import SECTIONS, load_recipe, locate_recipe, recipe_names


def test_the_named_recipes_load():
    names = ["cnn-lstm", "distilled", "fine-tune", "paper-2018", "paper-2020", "ranking", "tuned"]
    assert [load_recipe(name).name for name in recipe_names()] == names


def test_a_copy_can_be_edited_and_settings_win(tmp_path):
    copy = tmp_path / "mine.toml"
    copy.write_text(locate_recipe("tuned").read_text().replace("groups = 16", "groups = 8"))
    recipe = load_recipe(copy, {"training.clip": 2, "network.widths": [1, 9]})
    assert (recipe.network["groups"], recipe.network["widths"]) == (8, (1, 9))
    assert recipe.training.clip == 2


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("training.epoch", 3, "no setting 'epoch', only .*epochs"),
        ("optimiser.name", "sgd", "not one of the tables"),
        ("training.epochs", "3", "same kind as 10"),
        ("training.epochs", True, "same kind"),
        ("training.epochs", 0, "must be positive"),
        ("training.clip", float("nan"), "finite"),
        ("training.learning_rate", 1e39, "at most"),
        ("training.clip", 10**400, "too large"),
        ("training.batch_size", 10**30, "at most"),
        ("teacher.neighbours", 10**6, "at most 10,000"),
        ("training.ema_decay", 1, "below 1"),
        ("training.optimizer", "sgd", "adamw or adadelta"),
        ("network.cell", "rnn", "cell"),
        ("network.widths", [4], "odd"),
        ("network.input_size", 5, "no setting"),
    ],
)
def test_a_bad_setting_is_named(key, value, message):
    with pytest.raises(ValueError, match=f"recipe tuned: .*{message}"):
        load_recipe("tuned", {key: value})


def test_an_old_key_is_refused_with_the_new_names():
    with pytest.raises(ValueError, match=r"no setting 'average'.*ema_decay"):
        load_recipe("tuned", {"training.average": 0.25})


def test_a_missing_or_broken_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"no recipe 'tunde'.*tuned"):
        load_recipe("tunde")
    (tmp_path / "broken.toml").write_text("[training")
    with pytest.raises(ValueError, match=r"broken\.toml"):
        load_recipe(tmp_path / "broken.toml")


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text()
    keys = {f"{name}.{f.name}" for name, kind in SECTIONS.items() for f in dataclasses.fields(kind)}
    assert {key for key in keys if f"`{key}`" not in manual} == {"network.input_size"}
