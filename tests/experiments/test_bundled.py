"""The builder of en-small."""

import re
from collections import Counter

import pytest
import torch

from experiments import triples
from experiments.bundled import build, corpora, training_data, vocabulary
from experiments.bundled.contrasts import Generator
from experiments.bundled.training_data import TrainingData
from experiments.datasets import Datasets
from experiments.scorers import unit_means
from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.training.overlap import sentence_key
from hmlgsn_fast.training.splits import sentences


@pytest.fixture(scope="module")
def data(public_data, tmp_path_factory):
    folder = public_data("sick", "stsb", "semeval", "clinc", "sugarcrepe", "corpora")
    data = TrainingData(Datasets(folder), tmp_path_factory.mktemp("work"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training_data, "TRIPLES", 2000)
        assert data.triples
    return data


def test_it_learns_from_no_sentence_that_it_is_judged_on(data):
    sets = data.datasets
    barred = [pair for pair in sets.stsb.train if pair.source.startswith("MSR")]
    assert len(barred) == 2000
    judged = {
        *sentences(*sets.sick, sets.stsb.dev, sets.stsb.test, barred),
        *(text for rows in sets.clinc.values() for text, _ in rows),
        *(text for rows in sets.sugarcrepe.values() for row in rows for text in row),
        *(text for name in triples.SETS for row in triples.read(name) for text in row[1:]),
    }
    keys = set(map(sentence_key, judged))
    snli = corpora.read(sets.folder / "corpora")["snli"]
    assert keys & {sentence_key(row.right) for row in snli}  # so there is something to leave out
    used = {
        *sentences(data.pairs),
        *(text for rows in data.rows.values() for row in rows for text in row[:2]),
        *(text for triple in data.triples for text in triple.sentences),
    }
    assert len(used) > 50_000
    assert not keys & set(map(sentence_key, used))


def test_a_generated_contrast_differs_in_the_way_that_its_kind_says(data):
    assert {triple.kind for triple in data.triples} == {"swap", "negate", "affirm", "number"}
    for triple in data.triples:
        assert len(set(triple.sentences)) == 3
        assert not re.search(r"[{}\[\]|~]", "".join(triple.sentences)), triple
        assert bool(triple.agent) == (triple.kind in ("swap", "number"))
    swaps = [triple for triple in data.triples if triple.kind == "swap"]
    reordered = [Counter(t.anchor.split()) == Counter(t.different.split()) for t in swaps]
    assert sum(reordered) > len(swaps) / 2  # the rest change a pronoun's case, or move a stop


def test_the_triples_depend_on_the_seed_alone(data):
    texts = sentences(data.pairs) + [row.left for row in data.rows["wiki-nli"]]
    assert Generator(texts).triples(50) == Generator(texts).triples(50)


@pytest.mark.slow
def test_a_short_build_learns_to_tell_contrasts_from_paraphrases(data, monkeypatch):
    texts = sentences(data.pairs)
    monkeypatch.setitem(vars(data), "taught", (texts, unit_means(Lexicon.default(), texts)))
    monkeypatch.setitem(vars(data), "rows", {n: rows[:200] for n, rows in data.rows.items()})
    with torch.random.fork_rng():
        model = build.gated_model(data, build.tuned_table(data, steps=5), steps=60)
    assert (model.precision, model.config.pooling) == ("int16", "signed-gate")
    made = [triple.sentences for triple in data.triples]
    score = SentenceSimilarity(model).score
    assert triples.is_right(score, made).mean() > 0.4  # a mean of words gets a tenth


@pytest.mark.parametrize(
    ("verb", "forms"),
    [
        ("stop", "stop stops stopped stopped stopping"),
        ("carry", "carry carries carried carried carrying"),
        ("lie", "lie lies lied lied lying"),
        ("take:took:taken", "take takes took taken taking"),
    ],
)
def test_verbs_are_conjugated(verb, forms):
    assert [vocabulary.conjugated(verb, form) for form in vocabulary.FORMS] == forms.split()


def test_tokenised_text_is_put_back_as_people_write_it():
    assert (
        corpora.detokenized("A dog is n't ( yet ) here , sir .") == "A dog isn't (yet) here, sir."
    )
