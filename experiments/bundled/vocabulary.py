"""The words that fill the frames: those of words.toml, and many more mined from real text."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hmlgsn_fast.inference.distances import normalized
from hmlgsn_fast.text.lexicon import Lexicon

# The wordings of one meaning.
Entry = tuple[str, ...]

FORMS = ("base", "third", "past", "participle", "gerund")
LEAST_COUNT = 2
LEAST_SYNONYM_COSINE = 0.5
NEGATIVE = re.compile(r"\b(not|no|never|nobody|nothing|none|cannot|neither|without)\b|n't", re.I)
_ENDS_PHRASE = r"(?=[.,?]|$| (?:of|in|on|at|to|for|with|is|was|that)\b)"


def word_classes(texts: Sequence[str]) -> dict[str, list[Entry]]:
    listed = tomllib.loads(Path(__file__).with_name("words.toml").read_text(encoding="utf-8"))
    classes = {
        name: [tuple(map(str.strip, entry.split("/"))) for entry in entries.split(",")]
        for name, entries in listed.items()
    }
    return classes | _mined("\n".join(texts))


def conjugated(verb: str, form: str) -> str:
    """`verb` is as in words.toml, such as "take:took:taken on"."""
    head, _, particle = verb.partition(" ")
    base, *irregular = head.split(":")
    stem = base + base[-1] if re.fullmatch(r"[^aeiou]*[aeiou][^aeiouwxy]", base) else base
    regular = re.sub(r"(?<=[^aeiou])y$", "i", stem).removesuffix("e") + "ed"
    third = re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|z|ch|sh|o)$", r"\1e", base)) + "s"
    gerund = re.sub(r"(?<=[^e])e$", "", re.sub("ie$", "y", stem)) + "ing"
    forms = (base, third, *(irregular or (regular, regular)), gerund)
    return f"{forms[FORMS.index(form)]} {particle}".strip()


def _mined(text: str) -> dict[str, list[Entry]]:
    """Each class by the company that its words keep. A few strays do no harm."""

    def found(pattern: str) -> Counter[str]:
        return Counter(re.findall(pattern, text, re.MULTILINE))

    def common(counts: Counter[str]) -> set[str]:
        return {word for word, count in counts.items() if count >= LEAST_COUNT}

    words = found(r"\b[a-z]+\b")
    nouns = found(rf"\b(?:the|an?) ([a-z]{{2,}}[a-rt-z]){_ENDS_PHRASE}")
    adjectives = common(found(r"\b(?:is|was|are|very|more) ([a-z]{3,})(?<!ed)(?<!ing)(?=\.| than)"))
    adjectives &= common(found(r"\ban? ([a-z]+) [a-z]"))
    with_object = found(r"\b([a-z]+ed) (?:by|the|an?|his|her)\b")
    verbs = {
        word
        for word in found(r"\b(?:to|not|will|can) ([a-z]{3,})\b")
        if with_object[conjugated(word, "past")] >= LEAST_COUNT
    }
    names = {n for n in common(found(r"(?<=[a-z] )[A-Z][a-z]{2,}\b")) if n.lower() not in words}
    frequent_nouns = {word for word in common(nouns) if nouns[word] * 20 > words[word]}
    phrases = found(r"\b(?:in|on|at|for|during|near) (?:the|an?|my) [a-z]+(?: [a-z]+)?(?=[.,?])")
    clauses = found(r"\b(?:because|when|if|while|and) (?:[Ii]|it|we|they) [a-z ]{6,30}(?=[.,?])")
    compounds = found(r"\b(?:the|an?|my) [a-z]+ [a-z]+(?=[.,?])")
    return {
        "seen_setting": [(s,) for s in sorted(phrases + clauses) if not NEGATIVE.search(s)],
        "seen_thing": [(s,) for s in sorted(compounds) if s.split()[-1] in frequent_nouns],
        "seen_noun": _with_synonyms(frequent_nouns - adjectives),
        "seen_adjective": _with_synonyms(adjectives),
        "seen_verb": _with_synonyms(verbs),
        "seen_name": [(name,) for name in sorted(names)],
    }


def _with_synonyms(found: set[str]) -> list[Entry]:
    """A word's nearest in its class stands for a synonym, if it is near enough."""
    words, lexicon = sorted(found), Lexicon.default()
    tokens = [lexicon.tokenize([word]) for word in words]
    units = normalized(np.array([lexicon.lookup(pieces).sum(0) for pieces in tokens]))
    # Words of several pieces are near whatever shares one, as "kidney" is to "kid".
    units[[len(pieces.ids) > 1 for pieces in tokens]] = 0
    cosines = units @ units.T - np.eye(len(words), dtype=np.float32)
    return [
        (word, words[row.argmax()]) if row.max() >= LEAST_SYNONYM_COSINE else (word,)
        for word, row in zip(words, cosines, strict=True)
    ]
