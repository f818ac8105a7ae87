import random
from functools import partial
from itertools import combinations, permutations, repeat

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.cli import main
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import load_model
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.training import augment, losses, teacher, unlabelled
from hmlgsn_fast.training.recipe import Teacher
from hmlgsn_fast.training.splits import normalised, sentences, synonym_copies
from hmlgsn_fast.training.student import Student
from tests.models import CORPUS, EXAMPLES, TEXTS, reference_vectors, tiny_parts
from tests.training.conftest import press_ctrl_c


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


# No pair has these words, and the teacher finds them far from every text that a pair has.
COLOURS, FRUITS = ("mauve", "teal", "ochre", "cyan"), ("kiwi", "fig", "papaya", "quince")
NEW_TEXTS = [" ".join(pair) for kind in (COLOURS, FRUITS) for pair in permutations(kind, 2)]


def by_kind(texts):
    kinds = [(text.startswith(COLOURS)) + 2 * text.startswith(FRUITS) for text in texts]
    return F.normalize(F.one_hot(torch.tensor(kinds), 3) + 0.2, dim=1)


def test_the_student_learns_unlabelled_texts_that_are_near_no_pair(fit, sample):
    left, right = zip(*combinations(NEW_TEXTS, 2), strict=True)
    alike = (by_kind(left) * by_kind(right)).sum(dim=1).numpy()

    def agreement(**options):
        settings = {"network.hidden_size": 16, "training.epochs": 1, "training.batch_size": 1}
        settings |= {"training.learning_rate": 0.01, "training.ema_decay": 0}
        settings |= {"teacher.weight": 50, "teacher.neighbours": 0, "teacher.neighbour_pool": 23}
        parts = fit(settings, pairs=[sample[:24]] * 16, teacher=by_kind, **options)
        return np.corrcoef(-Encoder(parts).distances(left, right), alike)[0, 1]

    assert agreement(unlabelled=NEW_TEXTS) > agreement() + 0.2


def test_the_teacher_reads_each_new_text_once_and_no_dev_text(fit, sample):
    read = []

    def noting(texts):
        read.extend(texts)
        return by_kind(texts)

    given = ["Teal fig.", "teal  fig", " ", sample[0].left.upper(), sample[-1].right + "!", "kiwi"]
    parts = fit({"teacher.splices": 0}, teacher=noting, unlabelled=iter(given))
    assert read == [*sentences(sample[:24]), "Teal fig.", "kiwi"]
    assert parts.history["pairs"]["unlabelled"] == 2


@pytest.mark.parametrize(("count", "repeats"), [(96, 1), (97, 2), (400, 5)])
def test_an_epoch_grows_with_the_unlabelled_texts(fit, steps, count, repeats):
    fit({"training.epochs": 1}, teacher=by_kind, unlabelled=[f"fig {i}" for i in range(count)])
    assert steps.count == 3 * repeats


def test_a_run_resumes_only_with_its_own_unlabelled_texts(fit, steps, tmp_path):
    run = partial(fit, teacher=by_kind, out=tmp_path, resume=True)
    steps.actions[2] = press_ctrl_c
    with pytest.raises(KeyboardInterrupt):
        run(unlabelled=NEW_TEXTS)
    for other in (None, NEW_TEXTS[1:]):
        with pytest.raises(ValueError, match="differs from this one in its unlabelled texts"):
            run(unlabelled=other)
    whole = fit(teacher=by_kind, unlabelled=NEW_TEXTS)
    assert run(unlabelled=NEW_TEXTS).fingerprint() == whole.fingerprint()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"unlabelled": ["fig"], "teacher": None}, ValueError, "need a teacher"),
        ({"unlabelled": ["", " "]}, ValueError, "all are blank"),
        ({"unlabelled": ["fig", float("nan")]}, TypeError, r"unlabelled\[1\] is nan"),
        ({"unlabelled": {"fig", "kiwi"}}, TypeError, "unlabelled"),
        ({"unlabelled": EXAMPLES / "tickets.csv"}, ValueError, "named as a table"),
        ({"unlabelled": "missing.txt"}, FileNotFoundError, "missing.txt"),
        ({"unlabelled": repeat("fig")}, ValueError, f"over {unlabelled.MAX_TEXTS:,}"),
    ],
)
def test_bad_unlabelled_texts_are_refused(fit, options, error, message):
    with pytest.raises(error, match=message):
        fit(**{"teacher": by_kind, **options})


@pytest.mark.parametrize(("width", "depth", "rate"), [(384, 6, 1.2e-4), (768, 12, 4.2e-5)])
def test_a_teachers_rate_suits_its_size(width, depth, rate):
    layers = [torch.nn.Linear(width, 12 * width, device="meta") for _ in range(depth)]
    table = torch.nn.Embedding(250_000, width, device="meta")
    assert teacher.rate_for(torch.nn.Sequential(table, *layers)) == pytest.approx(rate, rel=0.02)
    assert teacher.rate_for(table) == teacher.RATE_OF_A_MILLION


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


def test_a_run_gets_the_teacher_that_fine_tuning_alone_gives(
    fit, sample, tiny_teacher, monkeypatch
):
    """In bfloat16, whose cast weights must not outlive a step."""
    monkeypatch.setattr(cpu.native(), "bfloat16", True)
    settings = Teacher(epochs=4, learning_rate=0.01)
    model = teacher.fine_tuned(
        tiny_teacher, normalised([sample[:24]]), settings, torch.device("cpu")
    )
    given = {"teacher.epochs": 4, "teacher.learning_rate": 0.01}
    expected = fit(given, teacher=partial(teacher.embed, model, exact=False))
    assert fit(given, teacher=tiny_teacher).fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(("given", "used"), [(0, teacher.RATE_OF_A_MILLION), (0.01, 0.01)])
def test_a_rate_that_is_set_wins(fit, tiny_teacher, monkeypatch, given, used):
    rates = []
    monkeypatch.setattr(teacher, "fine_tune", lambda *arguments: rates.append(arguments[-1]))
    fit({"teacher.learning_rate": given}, teacher=tiny_teacher)
    assert rates == [used]


def test_the_command_and_fit_read_the_same_unlabelled_texts(tiny_teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs, vectors = str(EXAMPLES / "pairs.csv"), str(EXAMPLES / "vectors.vec")
    (tmp_path / "lines.txt").write_text("\n\n".join(NEW_TEXTS), encoding="utf-16")
    (tmp_path / "table.csv").write_text("id;text\n" + "".join(f"1;{t}\n" for t in NEW_TEXTS))
    train = ["train", pairs, "--vectors", vectors, "--teacher", tiny_teacher, "--epochs", "1"]
    assert main([*train, "--out", "a", "--unlabelled", "lines.txt", "--header"]) == 0
    assert (
        main([*train, "--out", "b", "--unlabelled", "table.csv", "--unlabelled-column", "text"])
        == 0
    )
    assert main([*train, "--out", "c", "--unlabelled-column", "text"]) == 2
    assert main([*train, "--out", "c", "--unlabelled", "table.csv"]) == 2
    options = {"vectors": vectors, "teacher": tiny_teacher, "settings": {"training.epochs": 1}}
    SentenceSimilarity.load().fit(pairs, unlabelled="lines.txt", out="c", **options)
    models = [load_model(name) for name in "abc"]
    assert len({model.fingerprint() for model in models}) == 1
    assert models[0].history["pairs"]["unlabelled"] == len(NEW_TEXTS)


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
