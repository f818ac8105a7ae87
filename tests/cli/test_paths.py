"""A leading `~` is the home folder in every path, whether or not a shell has seen it."""

import shlex
from pathlib import Path

import pytest

import hmlgsn_fast as hf
from hmlgsn_fast.training.recipe import locate_recipe


@pytest.fixture(autouse=True)
def home(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    (tmp_path / "recipe.toml").write_text(locate_recipe("fine-tune").read_text())
    yield tmp_path
    assert not list(Path().iterdir())


def test_in_python(model, home):
    model.save("~/saved")
    loaded = hf.SentenceSimilarity.load("~/saved")
    assert loaded.score("a dog", "a cat") == model.score("a dog", "a cat")
    model.fit("~/pairs.csv", vectors="~/vectors.vec", out="~/new", settings={"training.epochs": 1})
    assert (home / "new/hmlgsn.json").exists()


@pytest.mark.parametrize(
    "command",
    [
        "score --input ~/pairs.csv --output ~/out.csv",
        "encode --input ~/corpus.txt --output ~/out.json",
        "search dog --corpus ~/corpus.txt --vectors ~/corpus.npy --output ~/out.csv",
        "explain dog cat --plot ~/out.png",
        "evaluate ~/pairs.csv --plot ~/out.svg",
        "export --output ~/out.onnx",
        "train ~/pairs.csv --dev ~/pairs.csv --recipe ~/recipe.toml --epochs 1 --out ~/out",
    ],
    ids=lambda command: command.split()[0],
)
def test_in_commands(hmlgsn, home, command):
    assert not hmlgsn(
        "encode", "-i", "~/corpus.txt", "-o", "~/corpus.npy", "--model=~/model"
    ).status
    run = hmlgsn(*shlex.split(command), "--model", "~/model")
    assert run.status == 0, run.err
    assert len(list(home.glob("out*"))) == 1


def test_an_input_is_protected_under_either_name(hmlgsn, home):
    for names in (("~/pairs.csv", home / "pairs.csv"), (home / "pairs.csv", "~/pairs.csv")):
        assert "is also an input" in hmlgsn("score", "-i", names[0], "-o", names[1]).err
