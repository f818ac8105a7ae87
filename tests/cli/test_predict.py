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
    assert lines[0] == "id,text,label,label_2,confidence,probability"
    assert lines[7].startswith(f"006,{TEXTS[6]},dog,Dog,")
    wanted = [confidence, router.predict_proba(TEXTS[6]).max()]
    assert list(map(float, lines[7].split(",")[-2:])) == pytest.approx(wanted, abs=1e-5)
    assert len(lines) == 65
    assert hmlgsn("predict", "", *ROUTER).out.splitlines()[1:] == [",,0.0,0.0"]


@pytest.mark.parametrize("top", [1, 3, 99])
def test_top_gives_a_row_for_each_of_the_likeliest_classes(router, hmlgsn, top):
    command = ("predict", TEXTS[6], " ", "the station", "--reject", "--top", top, *ROUTER)
    *rows, blank, stray = json.loads(hmlgsn(*command, "--format", "json").out)
    ranked = sorted(zip(router.predict_proba(TEXTS[6])[0], router.classes, strict=True))[::-1][:top]
    assert [(row["rank"], row["probability"], row["label"]) for row in rows] == [
        (rank, pytest.approx(probability, abs=1e-5), label)
        for rank, (probability, label) in enumerate(ranked, 1)
    ]
    assert [(row["rank"], row["label"]) for row in (blank, stray)] == [(None, None)] * 2


def test_cut_texts_are_counted_once(router, hmlgsn):
    texts = ["a" + " " * 50_000, *["a"] * 5000] * 2
    err = hmlgsn("predict", "-i", "-", *ROUTER, stdin="\n".join(texts)).err
    assert [line[:24] for line in err.splitlines() if "cut" in line] == ["warning: 2 of 10002 text"]
    with pytest.warns(UserWarning, match="2 of 10002 texts cut"):
        router.predict(texts)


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
    for start in ("en-first", "tuned"):
        train = ("train", "pairs.csv", "--epochs", 1, "--out", "tuned", "--overwrite")
        assert "base model: en-first; terms: non-commercial" in hmlgsn(*train, "--start", start).err
    for name, base in {"tuned": "en-first", "en-small": "en-small", "model": "unknown"}.items():
        shown = json.loads(hmlgsn("info", "--json", "--model", name).out)["model"]
        assert shown["base_model"] == base
        assert ("non-commercial" in shown["terms"]) == (base == "en-first")
