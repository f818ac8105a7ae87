"""What only a fresh process shows: start-up, peak memory, and whole commands on files."""

import csv
import ctypes
import gc
import os
import platform
import random
import re
import statistics
import string
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.tasks import PRECISIONS, Trial

from . import layers, peers, text
from .architectures import ARCHITECTURES, built
from .case import Failed, Reading, Unavailable
from .workloads import LARGE, paper

PAIRS = 200_000
START_UP, MEMORY = "A fresh process", "Peak memory above the inputs"
# The peak that a parent is told starts at its own, so the child reads its own.
_PEAK_AT_EXIT = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
_HMLGSN = "import runpy; runpy.run_module('hmlgsn_fast', run_name='__main__')"
_FIRST_LAYER = "import torch, hmlgsn_fast as hf; hf.GroupCNN(300)(torch.ones(1, 10, 300))"
_SCORE_LISTS = """
import csv, sys, time, hmlgsn_fast as hf
_, *rows = csv.reader(open(sys.argv[1], encoding="utf-8", newline=""))
left, right, _ = map(list, zip(*rows))
model = hf.SentenceSimilarity.load("en-small")
start = time.perf_counter()
model.score(left, right)
print(time.perf_counter() - start)
"""
_SMALL = ("--model", "en-small")


class Process(NamedTuple):
    seconds: float
    megabytes: float  # at its peak
    words: list[str]  # that it printed


def python(code: str, *arguments: object, threads: int = 1) -> Process:
    if platform.libc_ver()[0] != "glibc":
        raise Unavailable("needs Linux and glibc")
    command = [sys.executable, "-c", _PEAK_AT_EXIT + code, *map(str, arguments)]
    variables, start = {**os.environ, "OMP_NUM_THREADS": str(threads)}, time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    if done.returncode:
        raise Failed(done.stderr[-200:])
    seconds = time.perf_counter() - start
    return Process(seconds, _megabytes("VmHWM", done.stdout), done.stdout.split())


def _megabytes(field: str, status: str = "") -> float:
    status = status or Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def start_up(command: tuple[str, ...], quick: bool) -> dict[str, str]:
    runs = [python(*command) for _ in range(1 if quick else 3)]
    seconds = statistics.median(run.seconds for run in runs)
    return {"seconds": f"{seconds:.2f}", "peak, MB": f"{runs[0].megabytes:.0f}"}


def file_of_pairs(threads: int, quick: bool) -> dict[str, str]:
    texts = cycle([each for part in text.sentences() for each in part])
    rows = islice(zip(texts, texts, cycle(["0.5", "3.25", "5"])), 1000 if quick else PAIRS)
    with tempfile.TemporaryDirectory() as folder:
        pairs, scored = Path(folder, "pairs.csv"), Path(folder, "scored.csv")
        with open(pairs, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["sentence1", "sentence2", "score"], *rows])
        score = ("score", *_SMALL, "--input", pairs, "--output", scored)
        command = python(_HMLGSN, *score, threads=threads).seconds
        lists = float(python(_SCORE_LISTS, pairs, threads=threads).words[0])
    return {
        "`hmlgsn score`, with start-up": f"{command:.2f} s",
        "`model.score`": f"{lists:.2f} s",
        "ratio": f"{command / lists:.2f}",
    }


_TASKS = {
    f"`GroupCNN`, {LARGE}": paper("GroupCNN", LARGE),
    layers.TEXT_CNN: layers.DROP_IN_TASKS[layers.TEXT_CNN],
}


def peaks(work: str, _quick: bool) -> dict[str, str]:
    printed = python(f"from bench.processes import print_peaks; print_peaks({work!r})").words
    names = peers.in_torch(_TASKS[work], False)
    pairs = zip(names, printed[0::2], printed[1::2], strict=False)
    return {name: f"{forward}; {both}" for name, forward, both in pairs}


def print_peaks(work: str) -> None:
    """How far resident memory rises above the inputs, with freed blocks returned at once."""
    libc, mmap_threshold, trial = ctypes.CDLL(None), -3, Trial(_TASKS[work])
    libc.mallopt(mmap_threshold, 1 << 16)
    for name in peers.in_torch(trial.task, False):
        for backward in (False, True):
            candidate = peers.in_torch(trial.task, backward)[name](trial)
            with candidate.modes():
                candidate.run()
                libc.malloc_trim(0)
                Path("/proc/self/clear_refs").write_text("5")  # resets the peak
                before = _megabytes("VmRSS")
                candidate.run()
            print(f"{_megabytes('VmHWM') - before:.1f}")


def frozen_sizes(name: str, _quick: bool) -> dict[str, str]:
    code = f"from bench.processes import print_frozen_size; print_frozen_size({name!r}, %r)"
    return {precision: python(code % precision).words[0] for precision in PRECISIONS}


def print_frozen_size(name: str, precision: str) -> None:
    """The resident memory of a frozen copy, over that of the model's parameters."""

    def resident() -> float:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        return _megabytes("RssAnon")

    model, _ = built(name)
    copies = [hf.freeze(model, precision)]  # the first also pays for what is set up once
    before = resident()
    copies.append(hf.freeze(model, precision))
    print(f"{(resident() - before) * 1e6 / sum(each.nbytes for each in model.parameters()):.2f}")


def _on_new_words(command: str, rows: int) -> Process:
    """Sentences of eight random 8-letter words: of 2 x 10^11 spellings, hardly one comes twice."""
    letters = bytes(ord(string.ascii_lowercase[byte % 26]) for byte in range(256))
    draw, is_pairs = random.Random(0).randbytes, command == "score"

    def sentence() -> str:
        return b" ".join(draw(8).translate(letters) for _ in range(8)).decode()

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "pairs.csv" if is_pairs else "texts.txt")
        vectors, table = Path(folder, "texts.npy"), Path(folder, "out.csv")
        with open(source, "w") as file:
            file.write("sentence1,sentence2\n" * is_pairs)
            for _ in range(rows):
                file.write(f"{sentence()},{sentence()}\n" if is_pairs else f"{sentence()}\n")
        hmlgsn, flags = partial(python, _HMLGSN, threads=2), ("--quiet", "--device", "cpu", *_SMALL)
        if is_pairs:
            return hmlgsn("score", "--input", source, "--output", table, *flags)
        encoded = hmlgsn("encode", "--input", source, "--output", vectors, *flags)
        search = ("search", "a query", "--corpus", source, "--vectors", vectors, "--output", table)
        return encoded if command == "encode" else hmlgsn(*search, *flags)


def growth(command: str, quick: bool) -> dict[str, str]:
    sizes = (100, 1000) if quick else (100_000, 1_000_000)
    few, many = runs = [_on_new_words(command, rows) for rows in sizes]
    cells = (f"{run.megabytes:.0f} MB, {run.seconds:.1f} s" for run in runs)
    return dict(zip((f"{rows:,} rows" for rows in sizes), cells, strict=True)) | {
        "memory": f"{many.megabytes / few.megabytes:.2f}x",
        "time": f"{many.seconds / few.seconds:.1f}x",
    }


_START_UPS = {
    "`hmlgsn --help`": (_HMLGSN, "--help"),
    "`hmlgsn score` on one pair, with `en-small`": (_HMLGSN, "score", "A dog.", "A cat.", *_SMALL),
    "`import torch` alone": ("import torch",),
    "the same, `import hmlgsn_fast` and a first layer call": (_FIRST_LAYER,),
}
SCORING = [
    Reading(f"Scoring {PAIRS:,} pairs", row, partial(file_of_pairs, threads))
    for threads, row in enumerate(("one thread", "two threads"), 1)
]
FOOTPRINT = [
    *(Reading(START_UP, row, partial(start_up, command)) for row, command in _START_UPS.items()),
    *(Reading(f"{MEMORY}, MB: forward; with backward", w, partial(peaks, w)) for w in _TASKS),
]
STREAMING = [
    Reading("Large files", f"`{command}`", partial(growth, command))
    for command in ("score", "encode", "search")
]
FROZEN_SIZES = [
    Reading("A frozen model's memory, over its parameters'", name, partial(frozen_sizes, name))
    for name in ARCHITECTURES
]
