"""New sentences from old: WordNet synonyms for the 2018 paper, and splices for a teacher."""

import functools
import random
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

WORD = re.compile(r"[A-Za-z]+")
# Shorter words are mostly function words, which WordNet knows only as abbreviations ("in": inch).
MIN_LETTERS = 4
ATTEMPTS_PER_SPLICE = 20
ADVICE = (
    "run `python -m nltk.downloader wordnet`, or set NLTK_DATA to conda-forge's nltk_data "
    "after `chmod -R go-w` on it"
)


def wordnet() -> Any:
    """NLTK's WordNet reader. Raises FileNotFoundError where its data is not installed."""
    from nltk.corpus import wordnet as reader

    try:
        with warnings.catch_warnings(action="ignore"):  # about multilingual data, which is unused
            reader.ensure_loaded()
    except LookupError as error:
        raise FileNotFoundError(f"NLTK finds no WordNet that it can read: {ADVICE}") from error
    return reader


@functools.lru_cache(maxsize=100_000)
def synonyms(word: str) -> tuple[str, ...]:
    """Single words that share the commonest sense of an uninflected word."""
    senses = wordnet().lemmas(word) if len(word) >= MIN_LETTERS else []
    if not senses:
        return ()
    names = max(senses, key=lambda sense: sense.count()).synset().lemma_names()
    return tuple(name for name in names if name != word and name.isalpha() and name.islower())


def with_synonym(text: str, rng: random.Random) -> str:
    """The text with one word replaced by a synonym, or unchanged if no word has one."""
    candidates = [match for match in WORD.finditer(text) if synonyms(match[0].lower())]
    if not candidates:
        return text
    match = rng.choice(candidates)
    return text[: match.start()] + rng.choice(synonyms(match[0].lower())) + text[match.end() :]


def splices(texts: Sequence[str], count: int, rng: random.Random) -> list[str]:
    """Up to `count` new texts, each the start of one and the end of another, joined at a word.

    Joining at a word that both have keeps most of them grammatical.
    """
    sentences = [words for text in texts if len(words := text.split()) > 2]
    places = defaultdict(list)
    for words in sentences:
        for position in range(1, len(words)):
            places[words[position].lower()].append((words, position))

    known = set(texts)
    made: dict[str, None] = {}
    for _ in range(ATTEMPTS_PER_SPLICE * count if sentences else 0):
        head = rng.choice(sentences)
        cut = rng.randrange(1, len(head))
        tail, join = rng.choice(places[head[cut].lower()])
        text = " ".join(head[:cut] + tail[join:])
        if text not in known:
            made[text] = None
        if len(made) == count:
            break
    return list(made)
