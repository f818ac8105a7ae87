"""Scoring text in a fresh process: the first score, and a file of pairs beside the same lists."""

import csv
import os
import statistics
import sys
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from unittest import mock

from .case import Reading, Unavailable
from .footprint import python
from .text import sentences

PAIRS = 200_000

FIRST_SCORE = """
import re, hmlgsn_fast as hf
hf.SentenceSimilarity.load("en-small").score("A dog runs.", "A cat sleeps.")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
SCORE_LISTS = """
import csv, sys, time, hmlgsn_fast as hf
_, *rows = csv.reader(open(sys.argv[1], encoding="utf-8", newline=""))
left, right, _ = map(list, zip(*rows))
model = hf.SentenceSimilarity.load("en-small")
start = time.perf_counter()
model.score(left, right)
print(time.perf_counter() - start)
"""


def first_score(quick: bool) -> dict[str, str]:
    if sys.platform != "linux":
        raise Unavailable("needs Linux")
    rounds = [
        (python("-c", FIRST_SCORE), python("-c", "import torch")) for _ in range(3 - 2 * quick)
    ]
    ours, torch = (statistics.median(run[0] for run in runs) for runs in zip(*rounds, strict=True))
    return {
        "seconds": f"{ours:.2f}",
        "share of `import torch`": f"{ours / torch:.2f}",
        "peak, MB": f"{int(rounds[0][0][1]) * 1024 / 1e6:.0f}",
    }


def file_of_pairs(threads: int, quick: bool) -> dict[str, str]:
    texts = cycle([text for part in sentences() for text in part])
    rows = zip(texts, texts, cycle(["0.5", "3.25", "5"]), strict=False)
    with tempfile.TemporaryDirectory() as folder:
        pairs, scored = (str(Path(folder, name)) for name in ("pairs.csv", "scored.csv"))
        with open(pairs, "w", encoding="utf-8", newline="") as file:
            header = ["sentence1", "sentence2", "score"]
            csv.writer(file).writerows([header, *islice(rows, 1000 if quick else PAIRS)])
        options = ("--model", "en-small", "--input", pairs, "--output", scored)
        with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(threads)):
            command = python("-m", "hmlgsn_fast", "score", *options)[0]
            lists = float(python("-c", SCORE_LISTS, pairs)[1])
    return {
        "`hmlgsn score`, with start-up": f"{command:.2f} s",
        "`model.score`": f"{lists:.2f} s",
        "ratio": f"{command / lists:.2f}",
    }


CASES = [
    Reading("A fresh process to its first score", "`en-small`", first_score),
    Reading(f"Scoring {PAIRS:,} pairs", "one thread", partial(file_of_pairs, 1)),
    Reading(f"Scoring {PAIRS:,} pairs", "two threads", partial(file_of_pairs, 2)),
]
