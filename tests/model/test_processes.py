"""What only a fresh process can show: no torch, the count of threads, forks, and peak memory."""

import os
import subprocess
import sys

import pytest

from tests.models import EXAMPLES

ROUTER = EXAMPLES.parent / "tests/compatibility/v3/router"
WITHOUT_TORCH = """
import pickle, sys
sys.modules["torch"] = None  # as if it were not installed
sys.modules["scipy"] = None  # which NLTK takes if it is there, and which trips on that None
import hmlgsn_fast as hf
from hmlgsn_fast._support.threads import thread_count
from hmlgsn_fast.cli import main

corpus, pairs, router = sys.argv[1:]
hf.SentenceSimilarity.load(precision="int16").save("model")
model = pickle.loads(pickle.dumps(hf.SentenceSimilarity.load("model")))
texts = ["A dog runs.", "A cat sleeps.", "A dog runs."]
assert model.score(texts[0], texts).round(5).tolist().count(1) == 2
assert model.index(texts).search(texts[1])[0][0].position == 1
assert model.duplicates(texts, 0.99) == [[0, 2]]
assert hf.SentenceSimilarity.load(router).predict("the man")[0].label == "people"
for command in (
    ["predict", "-i", corpus, "--model", router],
    ["score", "a", "b"],
    ["score", "-i", pairs],
    ["encode", "-i", corpus, "-o", "corpus.npy"],
    ["search", "a", "--corpus", corpus, "--vectors", "corpus.npy"],
    ["dedupe", corpus, "--threshold", "0.9"],
):
    assert main(command) == 0, command
assert thread_count() == 3
"""

FORKS = """
import multiprocessing, threading
from itertools import count
import numpy as np
import hmlgsn_fast as hf
from hmlgsn_fast._support.threads import thread_count

model, texts = hf.SentenceSimilarity.load("en-first"), [f"dog {i} runs fast" for i in range(600)]
expected = model.encode(texts)
encoders = [model]

def check():
    for each in encoders:
        found = each.encode([*texts, "zyzzyva \\u00e9"])
        np.testing.assert_allclose(found[:-1], expected, atol=1e-5)

def fork():
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0, child.exitcode

def keep_encoding():
    for batch in count():
        model.encode([f"new{batch}x{i} caf\\u00e9" for i in range(200)])
        if done.is_set():
            return

done, thread = threading.Event(), threading.Thread(target=keep_encoding, daemon=True)
thread.start()
for _ in range(8):
    fork()
done.set()
thread.join()

import torch
torch.set_num_threads(2)
assert thread_count() == 2
hooked = hf.SentenceSimilarity.load("en-first")
hooked.network.output.register_forward_hook(lambda *_: None)
encoders.append(hooked)
for _ in range(2):
    check()  # starts OpenMP's threads
    fork()
"""

EXPANDING = """
import re, warnings
import hmlgsn_fast as hf

model = hf.SentenceSimilarity.load()
with warnings.catch_warnings(record=True) as caught:
    model.encode(["\\ufdfa" * 50_000, "\\ufdfa" * 49_000, "\\u3316" * 50_000, "a dog"])
assert [str(w.message)[:16] for w in caught if "cut" in str(w.message)] == ["3 of 4 texts cut"]
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
assert peak < 256 << 10, peak
"""


def run(script, *arguments, cwd=None):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment = {**os.environ, "OMP_NUM_THREADS": "3"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd)
    assert result.returncode == 0, result.stderr


def test_inference_and_its_commands_work_without_torch(tmp_path):
    run(WITHOUT_TORCH, EXAMPLES / "corpus.txt", EXAMPLES / "pairs.csv", ROUTER, cwd=tmp_path)


def test_forked_children_work_whatever_the_parent_has_done_or_is_doing():
    run(FORKS)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_text_that_normalising_expands_is_bounded():
    run(EXPANDING)
