"""Nouns, verbs and adjectives for generated sentences, drawn from WordNet and MASC."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from experiments.bundled.corpus import lines, tagged_masc
from hmlgsn_fast.training.augment import wordnet

TRANSITIVE_FRAMES = {8, 9, 10}  # WordNet's "Somebody ----s something", "... somebody" and so on
# Swapping the two sides of these changes nothing, or they have no passive.
NO_ROLES = {
    *("be", "have", "do", "get", "go", "come", "become", "seem", "mean", "lack", "say", "cost"),
    *("meet", "marry", "resemble", "match", "equal", "join", "fight", "date", "encounter"),
}


class Verb(NamedTuple):
    base: str
    third: str
    past: str
    participle: str
    gerund: str


class Entry(NamedTuple):
    word: str
    synonyms: tuple[str, ...]
    weight: float


class WordClass:
    """Words to draw from, the common ones more often."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._urn = [entry for entry in sorted(entries) for _ in range(round(entry.weight))]

    def draw(self, rng: random.Random) -> Entry:
        return rng.choice(self._urn)


class Vocabulary:
    def __init__(self) -> None:
        tags: dict[str, Counter[str]] = defaultdict(Counter)
        self._forms: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for sentence in tagged_masc():
            for word, tag in sentence:
                tags[word.lower()][tag] += 1
                if tag in ("VBD", "VBN") and word.islower():
                    self._forms[self.base_form(word), tag][word] += 1
        self.tag = {word: counts.most_common(1)[0][0] for word, counts in tags.items()}

        nouns, verbs = self._commonest_senses("n"), self._commonest_senses("v")
        self.people = self._class(nouns, "noun.person")
        self.animals = self._class(nouns, "noun.animal")
        self.groups = self._class(nouns, "noun.group")
        self.things = self._class(nouns, "noun.artifact", "noun.food", "noun.object")
        self.events = self._class(nouns, "noun.event", "noun.phenomenon", "noun.state", "noun.act")
        self.adjectives = self._class(self._commonest_senses("a"), "adj.all")
        self.verbs = WordClass(
            self._entry(word, sense)
            for word, sense in verbs.items()
            if word not in NO_ROLES
            and any(
                TRANSITIVE_FRAMES & set(s.frame_ids()) for s in wordnet().synsets(word, "v")[:2]
            )
        )
        names = [name.strip() for name in lines("names", "*male.txt")]
        self.names = [name for name in names if self.tag.get(name.lower()) == "NNP"]
        self.countries = [c for c in lines("gazetteers", "countries.txt") if c.lower() in self.tag]

    def conjugate(self, base: str) -> Verb:
        doubled = base + base[-1] if re.fullmatch(r"[^aeiou]*[aeiou][^aeiouwxy]", base) else base
        regular = re.sub(r"(?<=[^aeiou])y$", "i", doubled).removesuffix("e") + "ed"
        past = _commonest(self._forms[base, "VBD"], regular)
        participle = _commonest(self._forms[base, "VBN"], past)
        gerund = re.sub(r"(?<=[^e])e$", "", doubled) + "ing"
        return Verb(base, with_s(base), past, participle, gerund)

    def base_form(self, verb: str) -> str:
        return str(wordnet().morphy(verb, "v") or verb)

    def _commonest_senses(self, part: str) -> dict[str, Any]:
        """Each word's first sense, for the words that are mostly this part of speech."""
        prefix = {"n": "NN", "v": "VB", "a": "JJ"}[part]
        return {
            word: senses[0]
            for word in wordnet().all_lemma_names(part)
            if word.isalpha()
            and len(word) > 2
            and any(
                self.tag.get(form, "").startswith(prefix) and self.tag[form] != "NNP"
                for form in ([word, word + "ed", word + "d"] if part == "v" else [word])
            )
            and not (senses := wordnet().synsets(word, part))[0].instance_hypernyms()
        }

    def _class(self, senses: dict[str, Any], *topics: str) -> WordClass:
        return WordClass(self._entry(w, s) for w, s in senses.items() if s.lexname() in topics)

    def _entry(self, word: str, sense: Any) -> Entry:
        synonyms = tuple(name for name in sense.lemma_names() if name != word and name in self.tag)
        uses = sum(lemma.count() for lemma in sense.lemmas() if lemma.name() == word)
        return Entry(word, synonyms, 1 + min(uses, 64) ** 0.5)


def with_s(word: str) -> str:
    """A regular plural, or a verb's third person."""
    if word.endswith(("s", "x", "z", "ch", "sh")):
        return word + "es"
    return re.sub(r"(?<=[^aeiou])y$", "ie", word) + "s"


def _commonest(forms: Counter[str], default: str) -> str:
    return forms.most_common(1)[0][0] if forms else default
