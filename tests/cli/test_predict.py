import json
from pathlib import Path

import pytest
from sklearn.metrics import f1_score

from hmlgsn_fast import SentenceSimilarity
from tests.training.test_ranking import LABELS, TEXTS

CLASSES = ("--classes", "text,label")
ROUTER = ("--model", "router")


def write(path, texts, labels):
    rows = (
        f"{n:03},{text},{label}\n"
        for n, (text, label) in enumerate(zip(texts, labels, strict=True))
    )
    Path(path).write_text("id,text,label\n" + "".join(rows))


@pytest.fixture
def router(model, hmlgsn):
    write("t.csv", TEXTS, [*map(str.title, LABELS[:4]), *LABELS[4:]])
    train = ("train", "t.csv", *CLASSES, "--start", "model", "--epochs", 1, "--out", "router")
    assert hmlgsn(*train).status == 0
    return SentenceSimilarity.load("router")


def test_predict_carries_the_columns_and_spells_labels_as_the_file_did(router, hmlgsn):
    lines = hmlgsn("predict", "-i", "t.csv", "--column", "text", *ROUTER).out.splitlines()
    [(_, confidence)] = router.predict(TEXTS[6])
    assert lines[0] == "id,text,label,label_2,confidence"
    assert lines[7].startswith(f"006,{TEXTS[6]},dog,Dog,")
    assert float(lines[7].split(",")[-1]) == pytest.approx(confidence, abs=1e-5)
    assert len(lines) == 65
    assert hmlgsn("predict", "", "--reject", *ROUTER).out == "text,label,confidence\n,,0.0\n"


def test_evaluate_on_classes(router, hmlgsn):
    wanted = ["cat", "woman", "dog", "cat", "cat", "bird", *LABELS[6:]]
    write("e.csv", TEXTS, map(str.upper, wanted))
    status, out, err = hmlgsn("evaluate", "e.csv", *CLASSES, *ROUTER, "--json")
    result, found = json.loads(out), [label.lower() for label, _ in router.predict(TEXTS)]
    assert (status, "1 of 64 texts are in classes that the model does not" in err) == (0, True)
    assert result["accuracy"] == sum(map(str.__eq__, wanted, found)) / 64
    assert result["macro_f1"] == pytest.approx(f1_score(wanted, found, average="macro"))
    assert result["confused"][0] == {"label": "Cat", "predicted": "Man", "texts": 2}
    assert "2  Cat taken for Man" in hmlgsn("evaluate", "e.csv", *CLASSES, *ROUTER).out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("predict", "a dog"), "no classes to predict"),
        (("predict", "a dog", "--column", "text"), "names a column of --input"),
        (("evaluate", "t.csv", *CLASSES), "no classes to predict"),
        (("evaluate", "t.csv", *CLASSES, "--plot", "p.png"), "leave it out"),
    ],
)
def test_refusals(model, hmlgsn, command, message):
    write("t.csv", TEXTS, LABELS)
    status, out, err = hmlgsn(*command, "--model", "model")
    assert (status, out, message in err) == (2, "", True)


def test_train_and_info_name_the_base_model_through_generations(model, hmlgsn):
    for start in ([], ["--start", "tuned"]):
        err = hmlgsn("train", "pairs.csv", "--epochs", 1, "--out", "tuned", *start).err
        assert "base model: en-first; terms: non-commercial" in err
    for name, base in {"tuned": "en-first", "en-small": "en-small", "model": "unknown"}.items():
        shown = json.loads(hmlgsn("info", "--json", "--model", name).out)["model"]
        assert shown["base_model"] == base
        assert ("non-commercial" in shown["terms"]) == (base == "en-first")
