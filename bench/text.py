"""Text to vectors with the bundled models, which take turns with the peers; tokenising included.

Each candidate warms up on the train files of STS Benchmark and SICK. It is then timed on the
sentences of their dev and test files that it has not seen, each once.
"""

import gc
import random
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import OURS, Candidate
from hmlgsn_fast.text.default_source import default_source

from .case import Case, Failed, Row, Unavailable
from .workloads import public_sentences

TRAIN_FILES = ["stsb/sts-train.csv", "sick/SICK_train.txt"]
TIMED_FILES = [
    "stsb/sts-dev.csv",
    "stsb/sts-test.csv",
    "sick/SICK_trial.txt",
    "sick/SICK_test_annotated.txt",
]
TABLE, HEADLINE = "Text to vectors", "unseen sentences"
MODEL2VEC, WORDLLAMA, MINILM = "model2vec", "WordLlama", "all-MiniLM-L6-v2"
STRIDES = {MINILM: 20}  # the transformer takes every 20th sentence, or it would need minutes
RECYCLED_BYTES = 256 << 20

Encode = Callable[[list[str]], Any]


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


def load_ours(name: str, precision: str) -> Encode:
    default_source.cache_clear()  # the shared tokeniser may remember words too
    model = hf.SentenceSimilarity.load(name, precision=precision)
    if model.precision != precision:
        raise Failed(f"the model runs in {model.precision}")
    return model.encode


def load_model2vec() -> Encode:
    """BERT's uncased tokeniser and a random 256-wide table, which cost what potion-base-8M does."""
    from huggingface_hub import hf_hub_download
    from model2vec import StaticModel
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(_from_hub_cache(hf_hub_download, filename="tokenizer.json"))
    tokenizer.no_padding()
    table = np.random.default_rng(0).standard_normal((tokenizer.get_vocab_size(), 256), np.float32)
    return StaticModel(table, tokenizer, normalize=True).encode


def load_wordllama() -> Encode:
    import wordllama

    # Its own files lie in the package, but it looks for the tokeniser only in a cache folder.
    return wordllama.WordLlama.load(
        cache_dir=Path(wordllama.__file__).parent, disable_download=True
    ).embed


@cache
def load_minilm() -> Encode:
    from sentence_transformers import SentenceTransformer

    model = _from_hub_cache(SentenceTransformer, device="cpu")
    return partial(model.encode, show_progress_bar=False)


def _from_hub_cache(load: Callable[..., Any], **options: str) -> Any:
    """The transformer, or one of its files."""
    name = f"sentence-transformers/{MINILM}"
    try:
        return load(name, local_files_only=True, **options)
    except OSError as error:
        raise Unavailable(f"run `hf download {name}` first") from error


FIRST = "`en-first`"
LOADERS: dict[str, Any] = {
    OURS: partial(load_ours, "en-small", "int16"),
    "`en-small`, float32": partial(load_ours, "en-small", "float32"),
    FIRST: partial(load_ours, "en-first", "float32"),
    f"{FIRST}, int16": partial(load_ours, "en-first", "int16"),
    MODEL2VEC: load_model2vec,
    WORDLLAMA: load_wordllama,
    MINILM: load_minilm,
}


def candidate(
    load: Callable[[], Encode], stride: int, warm: bool, singly: bool, texts: list[str]
) -> Candidate:
    """A fresh model for every timing, so that none has met the timed sentences."""
    loaded: list[Encode] = []
    calls = [[text] for text in texts] if singly else [texts[::stride]]

    def setup() -> None:
        loaded[:] = [load()]
        if warm:  # the transformer keeps nothing between calls, so a short warm-up is as good
            loaded[0](sentences()[0][:: stride * stride])
        # Either would slow the one timed call at random: a full collection, or a virtual machine
        # that has given its free pages back to the host.
        gc.collect()
        np.ones(RECYCLED_BYTES, np.uint8)

    return Candidate(lambda: list(map(loaded[0], calls)), outputs=None, setup=setup)


@dataclass(frozen=True, eq=False)
class TextCase(Case):
    def measure(self, quick: bool) -> Row:
        counts = {name: len(self.subject()[:: STRIDES.get(name, 1)]) for name in self.makers}
        return {**super().measure(quick), "sentences": counts}


def _case(
    row: str,
    others: tuple[str, ...] = (MODEL2VEC,),
    texts: Callable[[], list[str]] = lambda: sentences()[1],
    warm: bool = True,
    singly: bool = False,
) -> Case:
    makers = {
        name: partial(candidate, LOADERS[name], STRIDES.get(name, 1), warm, singly)
        for name in (OURS, *others)
    }
    return TextCase(TABLE, row, texts, makers)


CASES = [
    _case(HEADLINE, tuple(LOADERS)),
    _case("sorted by length", (MODEL2VEC, WORDLLAMA), lambda: sorted(sentences()[1], key=len)),
    _case("with no warm-up", warm=False),
    _case("sentences of only new words", texts=new_sentences),
    _case("one sentence a call", (FIRST, MODEL2VEC), singly=True),
]
