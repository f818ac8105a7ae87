"""Text to vectors with the bundled model, tokenising included.

Each candidate warms up on the train files of STS Benchmark and SICK. It is then timed on the
sentences of their dev and test files that it has not seen, each once.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark, Candidate
from hmlgsn_fast.text.default_source import default_source

from .case import Case, Unavailable
from .workloads import public_sentences

TRAIN_FILES = ["stsb/sts-train.csv", "sick/SICK_train.txt"]
TIMED_FILES = [
    "stsb/sts-dev.csv",
    "stsb/sts-test.csv",
    "sick/SICK_trial.txt",
    "sick/SICK_test_annotated.txt",
]
TABLE, OUR_RATE = "Text to vectors", "ours, a second"
WORDLLAMA, MINILM = "WordLlama", "all-MiniLM-L6-v2"

Encode = Callable[[Sequence[str]], Any]


@cache
def sentences() -> tuple[list[str], list[str]]:
    """Those to warm up on, and those to time."""
    train, timed = (
        dict.fromkeys(text for name in files for text in public_sentences(name))
        for files in (TRAIN_FILES, TIMED_FILES)
    )
    return list(train), [text for text in timed if text not in train]


def load_ours() -> Encode:
    default_source.cache_clear()  # the shared tokeniser remembers words too
    return hf.SentenceSimilarity.load().encode


def load_wordllama() -> Encode:
    import wordllama

    # Its own files lie in the package, but it looks for the tokeniser only in a cache folder.
    return wordllama.WordLlama.load(
        cache_dir=Path(wordllama.__file__).parent, disable_download=True
    ).embed


def load_minilm() -> Encode:
    from sentence_transformers import SentenceTransformer

    try:
        model = SentenceTransformer(
            f"sentence-transformers/{MINILM}", device="cpu", local_files_only=True
        )
    except OSError as error:
        raise Unavailable(f"run `hf download sentence-transformers/{MINILM}` first") from error
    return partial(model.encode, show_progress_bar=False)


def candidate(
    load: Callable[[], Encode], run: Callable[[Encode], Any], warm_up: int | None
) -> Candidate:
    """A fresh model for every timing, so that none has met the timed sentences."""
    loaded: list[Encode] = []

    def setup() -> None:
        loaded[:] = [load()]
        if warm_up != 0:
            loaded[0](sentences()[0][:warm_up])

    return Candidate(lambda: run(loaded[0]), outputs=None, setup=setup)


def all_at_once(encode: Encode) -> None:
    encode(sentences()[1])


def shortest_first(encode: Encode) -> None:
    encode(sorted(sentences()[1], key=len))


def one_by_one(encode: Encode) -> None:
    for text in sentences()[1]:
        encode([text])


def against(peer: str, run: Callable[[Encode], Any], warm: bool = True) -> Benchmark:
    sentences()
    warm_up = None if warm else 0
    ours = candidate(load_ours, run, warm_up)
    if peer == MINILM:  # it keeps nothing between calls, so a short warm-up is as good
        return Benchmark({OURS: ours, peer: candidate(load_minilm, run, 256)})
    return Benchmark({OURS: ours, peer: candidate(load_wordllama, run, warm_up)})


_RATES = {
    OUR_RATE: lambda _, ours: f"{len(sentences()[1]) / ours:,.0f}",
    "peer, a second": lambda peer, _: f"{len(sentences()[1]) / peer:,.0f}",
}
_ROWS: list[tuple[str, str, Callable[[Encode], Any], bool, int]] = [
    ("unseen sentences", WORDLLAMA, all_at_once, True, 5),
    ("the same, against a transformer", MINILM, all_at_once, True, 1),
    ("sorted by length", WORDLLAMA, shortest_first, True, 3),
    ("with no warm-up", WORDLLAMA, all_at_once, False, 3),
    ("one sentence a call", WORDLLAMA, one_by_one, True, 3),
]
HEADLINES = {(TABLE, row): peer for row, peer, *_ in _ROWS[:2]}
CASES = [
    Case(TABLE, row, partial(against, peer, run, warm), rounds, _RATES)
    for row, peer, run, warm, rounds in _ROWS
]
