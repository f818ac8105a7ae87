"""A run gives the same model whatever its caller, or another thread, is doing with torch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
import torch

from hmlgsn_fast import SentenceSimilarity
from tests.models import EXAMPLES, same_weights, tiny_parts

# All that draws random numbers: every kind of layer, dropout, and a teacher's neighbours.
RANDOM = {"network.dropout": 0.2, "network.residual": True, "vectors.tune": True}
RANDOM |= {"teacher.weight": 1, "teacher.neighbours": 4, "training.rescale": True}


def by_length(texts):
    rows = [[1, len(text) / 20] for text in texts]
    return torch.nn.functional.normalize(torch.tensor(rows, dtype=torch.float32))


@contextmanager
def float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


MODES = [torch.inference_mode, torch.no_grad, float64_default, partial(torch.autocast, "cpu")]


@pytest.mark.parametrize("mode", MODES)
def test_a_new_model_is_the_same_in_any_mode(fit, mode):
    run = partial(fit, RANDOM, recipe="tuned", teacher=by_length)
    with mode():
        inside = run()
    assert inside.fingerprint() == run().fingerprint()


@pytest.mark.filterwarnings("ignore:.*dev pairs are also training pairs")
@pytest.mark.parametrize("mode", MODES)
def test_a_model_loaded_and_fine_tuned_in_any_mode_is_the_same(mode, tmp_path):
    SentenceSimilarity(tiny_parts()).save(tmp_path)
    pairs = EXAMPLES / "pairs.csv"

    def scores():
        model = SentenceSimilarity.load(tmp_path)
        return model.fit(pairs, pairs, settings={"training.epochs": 2}).evaluate(pairs)

    with mode():
        inside = scores()
    assert inside == scores()
    assert inside["seen_in_training"] == 32


def test_seeded_runs_repeat_while_other_threads_draw_random_numbers(fit):
    def run(seed):
        return fit(RANDOM, recipe="tuned", teacher=by_length, seed=seed)

    def draw():
        while not done.wait(1e-4):
            torch.rand(3)

    alone, done = [run(0), run(1)], threading.Event()
    with ThreadPoolExecutor(3) as pool:
        pool.submit(draw)
        try:
            together = list(pool.map(run, range(2)))
        finally:
            done.set()
    assert all(map(same_weights, together, alone))
    assert not same_weights(*alone)
