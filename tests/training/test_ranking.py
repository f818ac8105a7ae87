import json
import logging

import numpy as np
import pytest
import torch

from experiments import routing
from experiments.datasets import Datasets
from hmlgsn_fast import SentenceSimilarity, load_pairs
from hmlgsn_fast.data import Classes
from hmlgsn_fast.inference.calibration import Calibration
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.similarity import parts_of
from hmlgsn_fast.training import losses, matches, train, validation
from hmlgsn_fast.training.distributed import ProcessGroup
from hmlgsn_fast.training.student import Student
from hmlgsn_fast.training.validation import RetrievalValidation
from tests.classes import made_up
from tests.models import CORPUS, same_weights, tiny_parts
from tests.training.conftest import press_ctrl_c

QUICK = {"training.epochs": 2, "training.learning_rate": 0.03, "training.batch_size": 64}
TEXTS, LABELS = made_up(64, seed=0)
PAIRS = [(TEXTS[n], TEXTS[n + 4]) for n in range(60)]


def tiny_model():
    parts = tiny_parts(metric="cosine", pooling="mean")
    parts.calibration = Calibration((0.0, 1.0), (1.0, 0.1))
    return SentenceSimilarity(parts)


def accuracy(model):
    queries, wanted = made_up(100, seed=1)
    found = [LABELS[hit.position] for [hit] in model.search(queries, TEXTS, 1)]
    return np.mean(np.array(found) == wanted)


@pytest.mark.parametrize(
    ("examples", "measure"),
    [
        (None, "accuracy"),
        (PAIRS, "mrr"),
        ([(*pair, 1) for pair in PAIRS], "mrr"),
        ([(*pair, TEXTS[n + 1]) for n, pair in enumerate(PAIRS)], "mrr"),
    ],
    ids=["classes", "unlabelled", "all-ones", "triplets"],
)
def test_each_kind_of_label_improves_routing_and_keeps_the_scale(examples, measure):
    model = tiny_model()
    before, calibration = accuracy(model), parts_of(model).calibration
    if examples is None:
        model.fit_classes(TEXTS, LABELS, settings=QUICK)
    else:
        model.fit(examples, settings=QUICK)
    assert accuracy(model) > before + 0.2
    assert parts_of(model).calibration == calibration
    assert measure in parts_of(model).history["dev"]


def test_yes_or_no_pairs_are_judged_by_auc_and_fit_no_new_calibration():
    def pairs(texts):
        return [(texts[n], texts[n + gap], gap == 4) for n in range(60) for gap in (1, 4)]

    model, dev = tiny_model(), pairs(made_up(64, seed=1)[0])
    before, calibration = model.evaluate(dev)["auc"], parts_of(model).calibration
    model.fit(pairs(TEXTS), dev, settings={"training.learning_rate": 0.03, "training.patience": 0})
    assert parts_of(model).history["dev"]["auc"] == model.evaluate(dev)["auc"] > before + 0.1
    assert parts_of(model).calibration == calibration


def test_the_bundled_model_learns_real_intents(public_data):
    data = json.loads((public_data("clinc") / "clinc/data_full.json").read_text())
    (texts, labels), (queries, wanted) = (
        zip(*data["train"][:4000:8], strict=True),
        zip(*data["val"][:800], strict=True),
    )

    def routed(model):
        hits = [hit for [hit] in model.search(queries, texts, 1)]
        assert np.mean([hit.score > 0.999 for hit in hits]) < 0.05
        return np.mean(
            [labels[hit.position] == want for hit, want in zip(hits, wanted, strict=True)]
        )

    model = SentenceSimilarity.load()
    before = routed(model)
    assert routed(model.fit_classes(texts, labels, settings={"training.epochs": 1})) > before + 0.02


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_the_loss_is_cross_entropy_over_the_other_groups_only(metric):
    parts = tiny_parts(metric=metric, dropout=0.0, scale=0.2)
    a, b, c, d, e, f = texts = CORPUS[:6]
    rows = [(a, b, f), (b, c, f), (d, e, a)]  # a, b and c are linked, so never negatives
    made = matches.of_pairs([load_pairs(rows)], load_pairs([CORPUS[6:8]]), seed=0)
    student = Student(parts.network, parts.lexicon, texts)
    loss = losses.RankingLoss(student, made, ProcessGroup(torch.device("cpu")))(torch.arange(3))

    encoder, terms = Encoder(parts), []
    for anchor, positive, _ in rows:
        others = [d, e, f] if anchor in (a, b) else [a, b, c, f]
        for query, answer in ((anchor, positive), (positive, anchor)):
            logits = encoder.scores(encoder.distances([query], [answer, *others]))
            terms.append(-torch.tensor(logits / losses.TEMPERATURE).log_softmax(0)[0])
    assert loss.item() == pytest.approx(np.mean(terms), rel=1e-4)


def test_a_drawn_positive_is_any_other_member_of_the_class():
    parts, made = tiny_parts(), matches.of_classes([Classes(TEXTS, LABELS, "")], None, seed=0)
    student = Student(parts.network, parts.lexicon, TEXTS)
    loss = losses.RankingLoss(student, made, ProcessGroup(torch.device("cpu")))
    anchor, *_ = own = [text for text in made.groups if text.endswith(" dog")]
    drawn = loss._others_of_group(student.indices([anchor] * 500))
    assert set(drawn.tolist()) == set(student.indices(own[1:]).tolist())


def test_validation_ranks_the_first_right_answer_and_skips_the_query_itself():
    places = {"q": 0.0, "near": 1.0, "nearer": 0.5, "right": 2.0, "r": 10.0, "s": 9.0}
    groups = {"q": 0, "right": 0, "near": 1, "nearer": 2, "r": 3, "s": 3}
    made = RetrievalValidation(["q", "r"], list(places), groups, "mrr")
    config = tiny_parts(metric="manhattan", scale=0.1).config
    figures, chance = made._measured(lambda ts: np.float32([[places[t]] for t in ts]), config)
    apart = torch.tensor([[2, 1, 0.5, 10, 9], [1, 10, 9, 9.5, 8]])  # the right answer first
    logits = (-0.1 * apart).exp() / losses.TEMPERATURE
    assert chance == pytest.approx(logits.softmax(1)[:, 0].mean().item(), rel=1e-4)
    assert figures == {"queries": 2, "accuracy": 0.5, "mrr": pytest.approx((1 / 3 + 1) / 2)}


@pytest.mark.parametrize("kind", ["classes", "pairs"])
def test_harmful_training_never_gives_a_worse_model(kind):
    model = tiny_model().fit_classes(TEXTS, LABELS, settings=QUICK)
    start, (queries, wanted) = parts_of(model), made_up(40, seed=2)
    settings = QUICK
    if kind == "classes":
        examples, dev = Classes(TEXTS, LABELS, ""), Classes(queries, wanted, "")
        settings = QUICK | {"training.learning_rate": 30.0, "vectors.learning_rate": 1.0}
    else:
        examples = load_pairs(zip(CORPUS[::2], CORPUS[1::2], strict=True))
        dev = load_pairs(zip(queries[:-4], queries[4:], strict=True))
    with pytest.warns(UserWarning, match="did not beat .* dev (accuracy|MRR).*unchanged"):
        assert same_weights(train(examples, dev, start=start, settings=settings), start)


@pytest.mark.parametrize(("least", "epoch"), [(7, 2), (6, 0)])
def test_a_small_dev_set_is_judged_by_the_smooth_figure(least, epoch, monkeypatch, recwarn):
    """One lucky rank at the start must not outweigh a steady gain."""
    figures = iter([(0.95, 0.3), (0.94, 0.5), (0.93, 0.6)])
    monkeypatch.setattr(RetrievalValidation, "of_student", lambda *_: next(figures))
    monkeypatch.setattr(validation, "MIN_FOR_COUNTING", least)
    history = parts_of(tiny_model().fit(PAIRS, settings=QUICK)).history
    assert history.get("best_epoch", 0) == epoch
    assert any("6 dev examples" in str(each.message) for each in recwarn) == (epoch == 0)


def test_a_measure_that_falls_beyond_chance_overrules_the_smooth_figure(monkeypatch):
    shares = iter([0.6, 0.9])  # the trained model's, then the starting one's, on 6 pairs
    monkeypatch.setattr(RetrievalValidation, "figures", lambda *_: {"mrr": next(shares)})
    with pytest.warns(UserWarning, match="returned unchanged"):
        tiny_model().fit(PAIRS, settings=QUICK)


def test_a_small_set_of_real_matches_is_not_thrown_away(public_data):
    """Other pairs share a dev pair's intent, so its rank hardly moves while routing gains much."""
    data = Datasets(public_data("clinc")).clinc
    rows, (queries, wanted) = routing.sample(data["train"], 10), routing.columns(data["val"][::5])
    texts, labels = routing.columns(rows)

    def routed(model):
        found = [labels[hit.position] for [hit] in model.search(queries, texts, 1)]
        return np.mean(np.array(found) == wanted)

    model = SentenceSimilarity.load("en-small")
    before = routed(model)
    assert routed(model.fit(list(zip(texts[::2], texts[1::2], strict=True)))) > before + 0.05


def test_a_resumed_run_ends_bit_equal(steps, tmp_path):
    def run(**options):
        return parts_of(tiny_model().fit_classes(TEXTS, LABELS, settings=QUICK, **options))

    steps.actions[11] = press_ctrl_c
    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path)
    with pytest.raises(ValueError, match="differs from this one in its pairs"):
        tiny_model().fit_classes(TEXTS[1:], LABELS[1:], settings=QUICK, out=tmp_path, resume=True)
    resumed, taken = run(out=tmp_path, resume=True), steps.count
    assert same_weights(resumed, run())
    assert steps.count == 2 * taken


def test_the_final_dev_figure_is_explained(fit, caplog):
    with caplog.at_level(logging.INFO, "hmlgsn_fast"):
        figure = fit().history["dev"]["pearson"]
    assert f"after calibration: dev Pearson {figure:.4f}" in caplog.text


def test_holding_out_leaves_every_class_two_texts():
    labels = [number // 3 for number in range(len(TEXTS))]
    made = matches.of_classes([Classes(TEXTS, labels, "")], None, seed=0)
    assert len(made.validation.queries) == 6
    assert not set(made.validation.queries) & set(made.groups)
    assert min(np.bincount(list(made.groups.values()))[:-1]) == 2


def test_texts_with_no_class_or_with_two_are_left_out_and_counted():
    with pytest.warns(UserWarning, match="skipped 3 of 67 rows"):
        classes = Classes.of([*TEXTS, "a", "b", " "], [*LABELS, None, np.nan, "cat"], "")
    with pytest.warns(UserWarning, match="skipped 1 of 64 texts, which are in more than one"):
        made = matches.of_classes([classes, Classes(TEXTS[:1], ["cat"], "")], None, seed=0)
    assert TEXTS[0] not in made.validation.texts


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"labels": LABELS[1:]}, ValueError, "64 texts, but 63 labels"),
        ({"labels": "intent"}, TypeError, "labels is of type str"),
        ({"labels": [[0, 1]] * 64}, ValueError, "expected one class"),
        ({"labels": np.zeros(64)}, ValueError, "nothing to tell apart"),
        ({"labels": torch.arange(64)}, ValueError, "not ids"),
        ({"labels": torch.arange(64) // 2}, ValueError, "no class has three"),
        ({"texts": LABELS, "labels": TEXTS}, ValueError, "texts first, then the labels"),
        ({"dev": TEXTS}, TypeError, r"expected \(texts, labels\)"),
        ({"dev": (["a"], ["other"])}, ValueError, "no training text has"),
        ({"teacher": "some/model"}, ValueError, "not classes"),
        ({"start": None}, TypeError, "start"),
    ],
)
def test_bad_classes(arguments, error, message):
    with pytest.raises(error, match=message):
        tiny_model().fit_classes(**{"texts": TEXTS, "labels": LABELS, **arguments})


def test_classes_given_as_pairs_are_warned_of():
    with pytest.warns(UserWarning, match="give --classes"):
        matches.of_pairs([load_pairs(zip(TEXTS, LABELS, strict=True))], None, seed=0)


def test_pairs_that_may_not_match_are_not_taken_to():
    worded = [{"text1": a, "text2": b, "verdict": "differ"} for a, b in PAIRS]
    with pytest.raises(ValueError, match="column 'verdict' may mean"):
        tiny_model().fit(worded)
    with pytest.raises(ValueError, match="column 'negative' may mean"):
        tiny_model().fit({"anchor": TEXTS[1:], "negative": TEXTS[:-1]})
    assert not matches.all_match([load_pairs([(*pair, 0) for pair in PAIRS])])
    assert not matches.all_match([load_pairs(PAIRS), load_pairs([("a", "b", 1), ("c", "d", 4)])])
