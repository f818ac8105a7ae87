"""Text to vectors with `en-small`, unless a row names another model; tokenising included.

Each candidate warms up on the train files of STS Benchmark and SICK. It is then timed on the
sentences of their dev and test files that it has not seen, each once.
"""

import os
import random
import string
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark, Candidate
from hmlgsn_fast.text.default_source import default_source

from .case import Case, Failed, Unavailable
from .workloads import public_sentences

TRAIN_FILES = ["stsb/sts-train.csv", "sick/SICK_train.txt"]
TIMED_FILES = [
    "stsb/sts-dev.csv",
    "stsb/sts-test.csv",
    "sick/SICK_trial.txt",
    "sick/SICK_test_annotated.txt",
]
TABLE, OUR_RATE = "Text to vectors", "ours, a second"
MODEL2VEC, WORDLLAMA, MINILM = "model2vec", "WordLlama", "all-MiniLM-L6-v2"

Encode = Callable[[Sequence[str]], Any]


@cache
def sentences() -> tuple[list[str], list[str]]:
    """Those to warm up on, and those to time."""
    train, timed = (
        dict.fromkeys(text for name in files for text in public_sentences(name))
        for files in (TRAIN_FILES, TIMED_FILES)
    )
    return list(train), [text for text in timed if text not in train]


@cache
def new_sentences() -> list[str]:
    """Like the timed ones, with random letters in place of each word."""
    letters = partial(random.Random(0).choices, string.ascii_lowercase)
    words = (text.split() for text in sentences()[1])
    return [" ".join("".join(letters(k=max(len(w), 5))) for w in text) for text in words]


def load_ours(name: str = "en-small", precision: str = "int16") -> Encode:
    default_source.cache_clear()  # the shared tokeniser may remember words too
    model = hf.SentenceSimilarity.load(name, precision=precision)
    if model.precision != precision:
        raise Failed(f"the model runs in {model.precision}")
    return model.encode


def load_model2vec() -> Encode:
    """BERT's uncased tokeniser and a random 256-wide table, which cost what potion-base-8M does."""
    os.environ["RAYON_NUM_THREADS"] = "1"
    from huggingface_hub import hf_hub_download
    from model2vec import StaticModel
    from tokenizers import Tokenizer

    name = f"sentence-transformers/{MINILM}"
    try:
        tokenizer = Tokenizer.from_file(
            hf_hub_download(name, "tokenizer.json", local_files_only=True)
        )
    except OSError as error:
        raise Unavailable(f"run `hf download {name}` first") from error
    tokenizer.no_padding()
    table = np.random.default_rng(0).standard_normal((tokenizer.get_vocab_size(), 256), np.float32)
    return StaticModel(table, tokenizer, normalize=True).encode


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


def only_new_words(encode: Encode) -> None:
    encode(new_sentences())


def against(
    peer: str, run: Callable[[Encode], Any], load: Callable[[], Encode], warm: bool = True
) -> Benchmark:
    new_sentences()
    warm_up = None if warm else 0
    ours = candidate(load, run, warm_up)
    if peer == MINILM:  # it keeps nothing between calls, so a short warm-up is as good
        return Benchmark({OURS: ours, peer: candidate(load_minilm, run, 256)})
    load_peer = load_wordllama if peer == WORDLLAMA else load_model2vec
    return Benchmark({OURS: ours, peer: candidate(load_peer, run, warm_up)})


_RATES = {
    OUR_RATE: lambda _, ours: f"{len(sentences()[1]) / ours:,.0f}",
    "peer, a second": lambda peer, _: f"{len(sentences()[1]) / peer:,.0f}",
}
_FIRST = partial(load_ours, "en-first", "float32")
_ROWS: list[tuple[str, str, Callable[[Encode], Any], Callable[[], Encode], bool, int]] = [
    ("unseen sentences", MODEL2VEC, all_at_once, load_ours, True, 5),
    ("the same, against WordLlama", WORDLLAMA, all_at_once, load_ours, True, 3),
    ("the same, against a transformer", MINILM, all_at_once, load_ours, True, 1),
    ("in float32", MODEL2VEC, all_at_once, partial(load_ours, precision="float32"), True, 3),
    ("sorted by length", WORDLLAMA, shortest_first, load_ours, True, 1),
    ("with no warm-up", MODEL2VEC, all_at_once, load_ours, False, 3),
    ("sentences of only new words", MODEL2VEC, only_new_words, load_ours, True, 3),
    ("one sentence a call", MODEL2VEC, one_by_one, load_ours, True, 3),
    ("`en-first`", MODEL2VEC, all_at_once, _FIRST, True, 3),
    ("`en-first`, int16", MODEL2VEC, all_at_once, partial(load_ours, "en-first"), True, 3),
    ("`en-first`, one sentence a call", MODEL2VEC, one_by_one, _FIRST, True, 3),
]
HEADLINES = {(TABLE, row): peer for row, peer, *_ in _ROWS[:3]}
CASES = [
    Case(TABLE, row, partial(against, peer, run, load, warm), rounds, _RATES)
    for row, peer, run, load, warm, rounds in _ROWS
]
