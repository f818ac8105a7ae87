"""Pairs of real questions and tweets, model-labelled, to check text that training never saw.

No labelled set of either is at hand, so a larger model than the teacher gives the labels. Pairs are
matched by shared words, so that none of the models under test has a say in choosing them.
"""

import json
import random
import re
from collections.abc import Iterator
from pathlib import Path

from experiments import scorers
from experiments.bundled import corpus
from experiments.publishing import write
from hmlgsn_fast.data import Pair

JUDGE = "sentence-transformers/all-mpnet-base-v2"
PAIRS = 300
POOL = 5000
NOT_PROSE = re.compile(r"^RT |[@#]\w+:?|https?:\S+|&\w+;")


def questions() -> Iterator[str]:
    return (line.partition(" ")[2] for line in corpus.lines("qc", "train.txt"))


def tweets() -> Iterator[str]:
    for line in corpus.lines("twitter_samples", "tweets.*.json"):
        if line.startswith("{") and line.endswith("}"):
            yield NOT_PROSE.sub("", json.loads(line)["text"])


SOURCES = {"questions": questions, "tweets": tweets}


def labelled_pairs(kind: str, work: Path) -> list[Pair]:
    path = work / f"check-{kind}.json"
    if not path.exists():
        texts = corpus.sample(SOURCES[kind](), POOL, set())
        left, right = texts[:PAIRS], _partners(texts[:PAIRS], texts[PAIRS:])
        labels = scorers.of_transformer(JUDGE)(left, right).tolist()
        write(path, json.dumps(list(zip(left, right, labels, strict=True))).encode())
    return [Pair(*row) for row in json.loads(path.read_bytes())]


def _partners(texts: list[str], pool: list[str]) -> list[str]:
    """For each text, one of the three in the pool with the largest share of words in common."""
    rng, partners = random.Random(0), []
    bags = [_words(text) for text in pool]
    for words in map(_words, texts):
        shares = [len(words & bag) / max(1, len(words | bag)) for bag in bags]
        best = sorted(range(len(pool)), key=shares.__getitem__)[-3:]
        partners.append(pool[rng.choice(best)])
    return partners


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", text.lower()))
