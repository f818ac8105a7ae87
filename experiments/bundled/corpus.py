"""The text that the teacher is distilled over: permissively licensed corpora from nltk_data."""

import html
import random
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import nltk

from hmlgsn_fast.training.augment import wordnet
from hmlgsn_fast.training.overlap import sentence_key

WORDS_PER_SENTENCE = range(4, 23)
SPACE_BEFORE = re.compile(r" (?=[.,;:!?%)]|n't|'(?:s|re|ve|ll|d|m)\b)|(?<=[($]) |`` ?| ?''")
QUESTIONS = {
    "v": (
        "How do I {}?",
        "How can I {}?",
        "What is the best way to {}?",
        "Is it safe to {}?",
        "Should I {}?",
        "Why would someone {}?",
        "When is it a good idea to {}?",
        "How to {}",
    ),
    "n": (
        "What is {}?",
        "Where can I find {}?",
        "What do you call {}?",
        "Do I need {}?",
        "What should I know about {}?",
    ),
}


def folder(corpus: str) -> Path:
    try:
        return Path(str(nltk.data.find(f"corpora/{corpus}")))
    except LookupError as error:
        raise FileNotFoundError(
            f"NLTK finds no corpus {corpus} that it can read: "
            "set NLTK_DATA to conda-forge's nltk_data after `chmod -R go-w` on it"
        ) from error


def lines(corpus: str, pattern: str) -> Iterator[str]:
    for path in sorted(folder(corpus).glob(pattern)):
        yield from path.read_text(encoding="utf-8", errors="ignore").splitlines()


def detokenized(text: str) -> str:
    return SPACE_BEFORE.sub("", " ".join(text.split()).replace(" - ", "-")).strip()


def tagged_masc() -> Iterator[list[tuple[str, str]]]:
    """Sentences as (word, part of speech): news, mail, blogs, tweets, fiction and speech."""
    for line in lines("masc_tagged", "*/*.txt"):
        yield [(word, tag) for word, _, tag in (item.rpartition("_") for item in line.split())]


def masc() -> Iterator[str]:
    return (" ".join(word for word, _ in sentence) for sentence in tagged_masc())


def wordnet_examples() -> Iterator[str]:
    return (example for sense in wordnet().all_synsets() for example in sense.examples())


def wordnet_glosses() -> Iterator[str]:
    return (sense.definition() for sense in wordnet().all_synsets())


def questions() -> Iterator[str]:
    """Glosses put as questions, which the other corpora are short of."""
    rng = random.Random(0)
    for part, frames in QUESTIONS.items():
        for sense in wordnet().all_synsets(part):
            gloss = sense.definition().split(";")[0]
            if 3 <= len(gloss.split()) <= (10 if part == "v" else 5) and "(" not in gloss:
                yield rng.choice(frames).format(gloss)


def framenet() -> Iterator[str]:
    for path in sorted(folder("framenet_v17").glob("lu/*.xml")):
        for text in re.findall(r"<text>(.*?)</text>", path.read_text(encoding="utf-8")):
            yield html.unescape(text)


def reviews() -> Iterator[str]:
    for corpus in ("product_reviews_1", "product_reviews_2"):
        yield from (line.partition("##")[2] for line in lines(corpus, "*.txt"))


# Each source, and how many of its sentences to take.
SOURCES: dict[str, tuple[Callable[[], Iterable[str]], int]] = {
    "masc": (masc, 16_000),
    "wordnet-examples": (wordnet_examples, 30_000),
    "framenet": (framenet, 40_000),
    "wordnet-glosses": (wordnet_glosses, 12_000),
    "questions": (questions, 6_000),
    "reviews": (reviews, 5_000),
}


def sample(texts: Iterable[str], count: int, held_out: set[str]) -> list[str]:
    """A seeded choice of distinct sentences of a usual length, none of them held out."""
    usual = (text for text in map(detokenized, texts) if len(text.split()) in WORDS_PER_SENTENCE)
    by_key = {sentence_key(text): text for text in usual}
    kept = sorted(text for key, text in by_key.items() if key not in held_out)
    return random.Random(0).sample(kept, min(count, len(kept)))
