import json
from pathlib import Path

import pytest

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.model.parts import load_model
from tests.classes import made_up

pytestmark = pytest.mark.usefixtures("model")


def test_vectors_choose_the_tuned_recipe_and_settings_reach_it(hmlgsn):
    settings = ("--set", "network.cell=lstm", "--set", "network.widths=[1, 3]", "--epochs", 2)
    run = hmlgsn("train", "pairs.csv", "--vectors", "vectors.vec", "--out", "new", *settings)
    assert json.loads(run.out)["dev"]["pairs"] == 3
    assert "holding out 3 of 32 pairs" in run.err
    assert "vocabulary coverage" in run.err
    parts = load_model("new")
    assert (parts.network.config.cell, parts.network.config.widths) == ("lstm", (1, 3))
    assert parts.history["recipe"]["name"] == "tuned"
    assert parts.history["recipe"]["training"]["epochs"] == 2


def test_by_default_the_bundled_model_is_fine_tuned(hmlgsn):
    run = hmlgsn("train", "pairs.csv", "--dev", "pairs.csv", "--out", "new", "--epochs", 3)
    evaluate = ("evaluate", "pairs.csv", "--json", "--precision", "float32")  # as training is
    before, after = (
        json.loads(hmlgsn(*evaluate, *model).out)["pearson"] for model in ((), ("--model", "new"))
    )
    assert load_model("new").network.config == load_model().network.config
    assert before < after == pytest.approx(json.loads(run.out)["dev"]["pearson"], abs=1e-6)


@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
def test_a_model_is_replaced_only_when_asked(hmlgsn, flag):
    before = load_model("model").fingerprint()
    train = ("train", "pairs.csv", "--dev", "pairs.csv", "--start", "model", "--out", "model")
    status, _, err = hmlgsn(*train)
    assert (status, "--overwrite" in err, "epoch" in err) == (2, True, False)
    assert load_model("model").fingerprint() == before
    assert hmlgsn(*train, flag).status == 0
    assert load_model("model").fingerprint() != before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--recipe", "nonesuch"), "one of cnn-lstm"),
        (("--set", "epochs"), "not of the form"),
        (("--set", "network.groups=8"), "goes on from a saved model"),
        (("--vectors", "missing.vec"), "missing.vec"),
        (("--out", "corpus.txt"), "is a file"),
    ],
)
def test_bad_input_is_one_line_and_status_2(hmlgsn, arguments, message):
    run = hmlgsn("train", "pairs.csv", "--out", "new", "--score-range", 0, 5, *arguments)
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert message in run.err


@pytest.mark.parametrize(
    "setting", ["hidden_size=1000000", "groups=2000000000", "widths=[999999999999]"]
)
def test_a_network_too_large_for_the_machine_is_refused(hmlgsn, setting):
    run = hmlgsn(
        "train", "pairs.csv", "--recipe=tuned", "--out=new", "-q", f"--set=network.{setting}"
    )
    assert run.status == 2
    assert "GB to train" in run.err
    assert run.err.count("\n") == 1


def test_model_is_another_name_for_start(hmlgsn):
    runs = [
        hmlgsn("train", "pairs.csv", flag, "model", "--out", "new", "--epochs", 1, "--overwrite")
        for flag in ("--start", "--model")
    ]
    assert runs[0] == runs[1]
    assert load_model("new").network.config.input_size == 8


def test_classes_from_a_table_with_a_dev_table(hmlgsn, model):
    for name, seed in (("train.csv", 0), ("dev.csv", 1)):
        rows = zip(*made_up(24, seed), strict=True)
        Path(name).write_text("Intent;Text\n" + "".join(f"{c};{text}\n" for text, c in rows))
    command = ("train", "train.csv", "--model", "model", "--out", "new", "--epochs", 1)
    run = hmlgsn(*command, "--classes", "text,intent", "--dev", "dev.csv")
    (texts, labels), (queries, wanted) = made_up(24, 0), made_up(24, 1)
    hits = SentenceSimilarity.load("new").search(queries, texts, 1)
    right = sum(labels[hit.position] == want for [hit], want in zip(hits, wanted, strict=True))
    assert json.loads(run.out)["dev"]["accuracy"] == right / 24
    assert hmlgsn(*command, "--classes", "text").status == 2
