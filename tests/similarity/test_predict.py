import datetime
import json
import pickle

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.storage.manifest import MANIFEST
from hmlgsn_fast.training import routing
from tests.classes import KEYS, made_up
from tests.models import tiny_lexicon
from tests.training.test_ranking import LABELS, PAIRS, TEXTS, tiny_model

ONE_EPOCH = {"training.epochs": 1, "training.learning_rate": 0.03, "training.batch_size": 64}
DEV = tuple(zip(*dict(zip(*made_up(100, seed=1), strict=True)).items(), strict=True))
QUERIES, WANTED = made_up(40, seed=2)


@pytest.fixture(scope="module")
def model():
    return tiny_model().fit_classes(TEXTS, LABELS, DEV, settings=ONE_EPOCH)


def labels_of(model, texts, **options):
    return [label for label, _ in model.predict(texts, **options)]


def test_the_head_is_a_logistic_regression_on_both_vectors(model):
    def features(texts):
        words, _ = tiny_model().word_vectors(texts)
        sums = words.sum(axis=1)
        return np.hstack([model.encode(texts, True), sums / np.linalg.norm(sums, axis=1)[:, None]])

    peer = LogisticRegression(C=1 / routing.PENALTY, tol=1e-8).fit(features(TEXTS), LABELS)
    router = model._encoder.router()
    weight = router.weight[[router.labels.index(label) for label in peer.classes_]]
    np.testing.assert_allclose(weight - weight.mean(axis=0), peer.coef_, atol=0.02)
    assert labels_of(model, QUERIES) == peer.predict(features(QUERIES)).tolist()
    assert np.mean(np.array(labels_of(model, QUERIES)) == WANTED) > 0.7
    found = model.predict_proba(QUERIES)[:, list(map(model.classes.index, peer.classes_))]
    np.testing.assert_allclose(found, peer.predict_proba(features(QUERIES)), atol=0.01)


def test_reject_keeps_95_percent_of_the_dev_texts(model):
    unseen = [text for text in DEV[0] if text not in TEXTS]
    rejected = labels_of(model, unseen, reject=True).count(None)
    assert rejected == int(0.05 * (len(unseen) - 1)) > 0
    assert labels_of(model, ["", "the station"], reject=True) == [None, None]


def test_a_blank_has_no_class(model):
    assert model.predict(["", " \u200b"]) == [(None, 0)] * 2
    assert model.predict_proba(["", "a dog"]).sum(axis=1) == pytest.approx([0, 1])
    assert (model.predict([]), model.predict_proba([]).shape) == ([], (0, 4))


def test_a_router_is_saved_and_pickled(model, tmp_path):
    model.save(tmp_path)
    for copy in (SentenceSimilarity.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert copy.predict([*QUERIES, ""], reject=True) == model.predict([*QUERIES, ""], True)


@pytest.mark.parametrize(
    "damage", [{"labels": KEYS[1:]}, {"labels": [[]] * 4}, {"labels": "abcd"}, {"cut": 2}]
)
def test_a_damaged_router_is_refused(model, tmp_path, damage):
    model.save(tmp_path)
    manifest = json.loads((tmp_path / MANIFEST).read_text())
    manifest["router"] |= damage
    (tmp_path / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=r"cannot be loaded.*(router|weight)"):
        SentenceSimilarity.load(tmp_path)


@pytest.mark.parametrize("most", [3, 1000])
def test_labels_of_any_type_and_any_number_of_classes(most, tmp_path, monkeypatch):
    monkeypatch.setattr(routing, "MAX_REGRESSION_CLASSES", most)
    given = dict(zip(KEYS, ["Man", np.int64(7), False, datetime.date(2024, 2, 1)], strict=True))
    tiny_model().fit_classes(TEXTS, map(given.get, LABELS), settings=ONE_EPOCH, out=tmp_path)
    loaded = SentenceSimilarity.load(tmp_path)
    found = labels_of(loaded, TEXTS)
    assert set(map(repr, found)) == {"'Man'", "7", "False", "'2024-02-01'"}
    assert found[2::4].count(False) > 12
    assert loaded.predict_proba(TEXTS).max(axis=1).mean() > 0.6
    with pytest.warns(UserWarning, match="rests on 6 texts"):
        loaded.predict("a dog", reject=True)


def test_a_router_does_not_outlive_its_vectors(model, tmp_path):
    module = pytest.importorskip("hmlgsn_fast.sentence_transformers").HMLGSNModule(model)
    module.network.rnn.weight_hh_l0.data += 0.1
    module.save(str(tmp_path))
    with pytest.warns(UserWarning, match="can no longer predict"):
        tuned = pickle.loads(pickle.dumps(model)).fit(PAIRS, settings=ONE_EPOCH)
    for each in (tuned, SentenceSimilarity.load(tmp_path), tiny_model()):
        with pytest.raises(ValueError, match=r"no classes to predict.*fit_classes"):
            each.predict([])


def test_means_of_words_among_blank_and_unknown_texts():
    lexicon, texts = tiny_lexicon(), ["", "a dog", "", "", "zyzzyva cat guitar", ""]
    rows = [lexicon.lookup(lexicon.tokenize([text])) for text in texts]
    expected = [words.sum(axis=0) / max(len(words), 1) for words in rows]
    np.testing.assert_allclose(lexicon.means(texts), expected, atol=1e-6)
    assert not lexicon.means([""]).any()
