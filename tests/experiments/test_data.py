import numpy as np

from experiments import triples
from experiments.bundled import corpus
from experiments.bundled.training_data import TrainingData
from experiments.datasets import Datasets
from experiments.reproduce.worker import Worker, finished
from hmlgsn_fast.training.overlap import sentence_key
from hmlgsn_fast.training.splits import sentences


def test_msrvid_has_its_original_split(public_data):
    train, dev, test = Datasets(public_data("stsb")).msrvid
    # Six of the other 675 training pairs repeat a dev pair.
    assert (len(train), len(dev), len(test)) == (669, 75, 750)


def test_no_training_pair_of_the_bundled_model_has_a_held_out_sentence(public_data, tmp_path):
    datasets = Datasets(public_data("sick", "stsb"))
    used = set(sentences(TrainingData(datasets, tmp_path).pairs))
    held_out = set(sentences(*datasets.sick, datasets.stsb.dev, datasets.stsb.test))
    assert held_out & set(sentences(datasets.stsb.train))
    assert used
    assert not held_out & used


def test_the_corpus_leaves_out_held_out_sentences_however_they_are_spelt():
    texts = ["A dog is n't running .", "The cat is n't asleep .", "the cat isn't asleep.", "Short"]
    held_out = {sentence_key("a dog isn't running")}
    assert corpus.sample(texts, 10, held_out) == ["the cat isn't asleep."]


def test_the_triples_are_distinct_and_a_tie_is_a_miss():
    rows = triples.read("dev") + triples.read("test")
    assert len({row[1] for row in rows}) == len(rows)
    assert all(len(set(row)) == 4 for row in rows)
    ties = triples.accuracy(lambda left, right: np.ones(len(left)), "dev")
    assert ties == {"all": 0, "negation": 0, "roles": 0}


def test_a_job_is_done_once_and_never_while_another_worker_has_it(tmp_path):
    first, second = (Worker(Datasets(tmp_path), tmp_path, tmp_path) for _ in range(2))

    def job():
        second.do("job.0", lambda: 1 / 0)
        return {"pearson": 0.5}

    first.do("job.0", job)
    second.do("job.0", lambda: 1 / 0)
    assert finished(tmp_path)["job.0"]["pearson"] == 0.5
