"""Programs written against a release keep working: its names, arguments, flags and recipe keys."""

import json
from pathlib import Path

import pytest

from hmlgsn_fast.training.recipe import load_recipe
from tests.compatibility import interface

RELEASES = sorted(Path(__file__).parent.glob("v*/interface.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def released(request):
    return json.loads(request.param.read_text())


def accepts_old_calls(old, new):
    """Old parameters keep their kind, default and position, and new ones are optional."""
    positional = [each for each in old if "POSITIONAL" in each[1]]
    added = [each for each in new if each not in old]
    return (
        new[: len(positional)] == positional
        and all(each in new for each in old)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_a_break_would_be_seen():
    a, b = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]
    assert accepts_old_calls([a], [a, b])
    for broken in ([a], [b, a], [a, [*b[:2], "2"]], [a, b, ["c", "KEYWORD_ONLY", None]]):
        assert not accepts_old_calls([a, b], broken)


def test_names_and_arguments(released):
    today = interface.names()
    for name, parameters in released["names"].items():
        assert name in today
        assert parameters is None or accepts_old_calls(parameters, today[name]), name


def test_flags(released):
    today = interface.flags()
    for flag, old in released["flags"].items():
        assert set(old["choices"]) <= set(today[flag]["choices"]), flag
        assert today[flag] | {"choices": old["choices"]} == old, flag
    commands = {flag.split()[0] for flag in released["flags"]}
    added = (
        flag for flag in today.keys() - released["flags"].keys() if flag.split()[0] in commands
    )
    assert not any(today[flag]["required"] for flag in added)


def test_recipe_keys_keep_their_defaults(released, tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text("[network]\n")
    silent = load_recipe(path)
    for key, default in released["recipe_keys"].items():
        recipe = load_recipe(path, {key: default})
        if key.startswith("network."):
            assert json.loads(json.dumps(interface.recipe_keys()[key])) == default
        else:
            assert recipe == silent, key


def test_operators(released):
    assert released["operators"].keys() <= set(interface.operators())
