import random

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.training import augment, losses, teacher
from hmlgsn_fast.training.splits import normalised, sentences, synonym_copies
from hmlgsn_fast.training.student import Student
from tests.models import CORPUS, TEXTS, reference_vectors, tiny_parts


def by_animal(texts):
    """A teacher for whom only one thing matters."""
    return torch.tensor([[0.6, 0.8] if "dog" in text else [1.0, 0.0] for text in texts])


def test_the_student_encodes_as_the_reference_does():
    parts = tiny_parts()
    student = Student(parts.network, parts.lexicon, TEXTS, tune_vectors=True)
    texts = TEXTS[::-1] + TEXTS[:2]
    found = student(student.indices(texts)).detach().numpy()
    np.testing.assert_allclose(found, reference_vectors(parts, texts), atol=1e-5)


def test_a_teacher_draws_the_student_to_its_own_view(fit, sample):
    texts = sentences(sample)
    left, right = zip(*[(a, b) for a in texts for b in texts if a < b], strict=True)
    alike = (by_animal(left) * by_animal(right)).sum(dim=1).numpy()

    def agreement(parts):
        return np.corrcoef(-Encoder(parts).distances(left, right), alike)[0, 1]

    settings = {"training.epochs": 1, "training.learning_rate": 0.01, "training.batch_size": 1}
    taught = fit({**settings, "teacher.weight": 10}, recipe="tuned", teacher=by_animal)
    assert agreement(taught) > agreement(fit(settings)) + 0.15


@pytest.fixture
def tiny_teacher(tmp_path, sample):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("sentence_transformers")
    words = sorted({w for text in sentences(sample) for w in augment.WORD.findall(text.lower())})
    vocabulary = {
        w: i for i, w in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
    }
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "teacher")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path / "teacher")
    return str(tmp_path / "teacher")


@pytest.mark.parametrize("stored_as", [torch.float32, torch.float16])
def test_a_sentence_transformer_is_fine_tuned_and_teaches(fit, sample, tiny_teacher, stored_as):
    teacher.load(tiny_teacher).to(stored_as).save(tiny_teacher)
    pairs, model = normalised([sample]), teacher.load(tiny_teacher)

    def error():
        u, v = (teacher.embed(model, [getattr(p, s) for p in pairs]) for s in ("left", "right"))
        return F.mse_loss((u * v).sum(dim=1), torch.tensor([p.score for p in pairs]))

    before = error()
    teacher.fine_tune(model, pairs, epochs=20, learning_rate=0.01)
    assert error() < before / 2
    history = fit(teacher=tiny_teacher).history
    assert (history["recipe"]["name"], history["teacher"]) == ("distilled", tiny_teacher)


@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "cosine"])
def test_all_distances_are_the_networks(metric):
    parts = tiny_parts(metric=metric)
    vectors = torch.randn(40, 10, generator=torch.Generator().manual_seed(0))
    found = losses.all_distances(Student(parts.network, parts.lexicon, ["a"]), vectors)
    expected = parts.network.distance(vectors[:, None], vectors)
    torch.testing.assert_close(found.fill_diagonal_(0), expected.fill_diagonal_(0))


@pytest.mark.parametrize("cluster_size", [10, 1000])
def test_neighbours_are_near_and_never_the_sentence_itself(monkeypatch, cluster_size):
    monkeypatch.setattr(losses, "CLUSTER_SIZE", cluster_size)
    topics = torch.arange(60) // 10
    noise = torch.randn(60, 6, generator=torch.Generator().manual_seed(0))
    found = losses.nearest(F.normalize(F.one_hot(topics) + 0.05 * noise, dim=1), 5)
    assert (topics[found] == topics[:, None]).all()
    assert (found != torch.arange(60)[:, None]).all()


def test_splices_are_new_and_join_at_a_shared_word():
    made = augment.splices(["a dog is running fast", "the cat is asleep"], 10, random.Random(0))
    assert sorted(made) == ["a dog is asleep", "the cat is running fast"]
    assert len(augment.splices(CORPUS, 5, random.Random(0))) == 5
    assert augment.splices(["short", ""], 5, random.Random(0)) == []


def test_synonyms_replace_one_word_and_keep_the_label(monkeypatch, sample):
    monkeypatch.setattr("hmlgsn_fast.training.splits.wordnet", lambda: None)
    monkeypatch.setattr(augment, "synonyms", lambda word: ("axe",) * (word == "guitar"))
    first, second = synonym_copies(sample[:1], copies=2, seed=0)
    assert (first.left, first.right) == ("A man is playing a axe.", "A man plays the axe.")
    assert first.score == second.score == sample[0].score


def test_wordnet_gives_synonyms_of_the_commonest_sense():
    try:
        augment.wordnet()
    except FileNotFoundError as error:
        pytest.skip(str(error))
    assert "kid" in augment.synonyms("child")
    assert augment.synonyms("in") == augment.synonyms("zzzzz") == ()
