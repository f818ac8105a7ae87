import numpy as np

from experiments import triples
from experiments.datasets import Datasets
from experiments.reproduce.worker import Worker, finished


def test_msrvid_has_its_original_split(public_data):
    train, dev, test = Datasets(public_data("stsb")).msrvid
    # Six of the other 675 training pairs repeat a dev pair.
    assert (len(train), len(dev), len(test)) == (669, 75, 750)


def test_the_triples_are_distinct_and_a_tie_is_a_miss():
    rows = [row for name in triples.SETS for row in triples.read(name)]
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
