"""Generated triples: a sentence, one that says the same, and one that swaps roles or negates.

A teacher barely sees these differences and a mean of word vectors cannot, so they carry their own
targets. Most are built from a grammar, and the rest are small edits of real sentences.
"""

import random
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from experiments.bundled.vocabulary import Entry, Verb, Vocabulary, with_s
from hmlgsn_fast.training.augment import with_synonym


class Triple(NamedTuple):
    anchor: str
    same: str
    different: str
    # Where `different` swaps two known participants: who acts in the anchor, and who is acted on.
    agent: str = ""
    patient: str = ""

    @property
    def sentences(self) -> tuple[str, str, str]:
        return self.anchor, self.same, self.different


class Phrase(NamedTuple):
    """A noun phrase, and another way to say it."""

    text: str
    reworded: str
    plural: bool = False


def _table(text: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.split("|")] for line in text.strip().splitlines()]


# A row holds ways to say that A does something to B. "~" marks where "not" can go.
CLAUSES = _table("""
{A} {past} {B} | {B} {wasB}~ {participle} by {A} | {A} {hasA}~ {participle} {B}
{A} {past} {B} | {B} {wasB}~ {participle} by {A} | {B} got {participle} by {A}
{A} {past} {B} | {B} {wasB}~ {participle} by {A} | it was~ {A} who {past} {B}
{A} {past} {B} | {B} {hasB}~ been {participle} by {A} | {A} {hasA}~ {participle} {B}
{A} {present} {B} | {B} {isB}~ {participle} by {A} | {A} {isA}~ {gerund} {B}
{A} {isA}~ {gerund} {B} | {B} {isB}~ being {participle} by {A} | {A} {present} {B}
{A} {wasA}~ {gerund} {B} | {B} {wasB}~ being {participle} by {A} | {A} {past} {B}
{A} {modal}~ {base} {B} | {B} {modal}~ be {participle} by {A}
{A} will~ {base} {B} | {A} {isA}~ going to {base} {B} | {B} will~ be {participle} by {A}
did {A}~ {base} {B}? | {wasB} {B}~ {participle} by {A}? | {hasA} {A}~ {participle} {B}?
why did {A}~ {base} {B}? | why {wasB} {B}~ {participle} by {A}? | what made {A}~ {base} {B}?
{A} {past} {preposition} {B} | {A} {wasA}~ {gerund} {preposition} {B}
{A} {past} {B} to {other} {C} | {B} {wasB}~ {participle} by {A} to {other} {C}
{A} {past} {B} {C} | {A} {past} {C} to {B} | {C} was~ {participle} to {B} by {A}
{A} {past} {C} for {B} | {C} was~ {participle} for {B} by {A}
{A} {past} {C} from {B} | {C} was~ {participle} from {B} by {A}
{A} {isA}~ more {adjective} than {B} | {B} {isB}~ less {adjective} than {A}
{C} {past} from {A} to {B} | {C} {past} to {B} from {A}
{C} {past} {A} {preposition} {B} | {A} {wasA}~ {participle} {preposition} {B} by {C}
""")
# The same, where a converse word turns the order round.
CONVERSES = _table("""
{A} {isA}~ above {B} | {B} {isB}~ below {A} | {A} {isA}~ on top of {B} | {B} {isB}~ under {A}
{A} {isA}~ in front of {B} | {B} {isB}~ behind {A} | {A} {isA}~ ahead of {B}
{A} came before {B} | {B} came after {A} | {B} followed {A}
{A} {isA}~ bigger than {B} | {B} {isB}~ smaller than {A} | {A} {isA}~ larger than {B}
{A} {isA}~ older than {B} | {B} {isB}~ younger than {A}
{A} {isA}~ faster than {B} | {B} {isB}~ slower than {A} | {A} {isA}~ quicker than {B}
{A} {isA}~ better than {B} | {B} {isB}~ worse than {A}
{A} {isA}~ taller than {B} | {B} {isB}~ shorter than {A}
{A} sold {C} to {B} | {B} bought {C} from {A} | {A} sold {B} {C}
{A} gave {C} to {B} | {B} received {C} from {A} | {A} handed {B} {C} | {B} got {C} from {A}
{A} lent {C} to {B} | {B} borrowed {C} from {A} | {A} loaned {B} {C}
{A} beat {B} | {B} lost to {A} | {A} won against {B} | {A} defeated {B}
{A} caused {B} | {A} led to {B} | {B} resulted from {A} | {B} happened because of {A}
{A} owns {B} | {B} belongs to {A} | {B} {isB}~ owned by {A}
""")
PREPOSITIONS = (
    *("at", "to", "with", "for", "on", "into", "over", "after", "about", "behind", "past"),
    *("toward", "under", "against"),
)
PLACES = (
    *("in", "on", "at", "near", "inside", "outside", "behind"),
    *("during", "after", "before", "with"),
)
TIMES = (
    *("yesterday", "today", "last night", "this morning", "last week", "on Monday", "again"),
    *("last year", "at noon", "every day", "on Friday", "in the end", "earlier", "twice"),
)
OPENERS = ("I think", "reports say", "apparently", "it seems that", "we heard that", "police say")
MODALS = ("can", "could", "should", "must", "would", "will", "may")
HEDGES = ("really", "actually", "certainly", "also", "indeed", "clearly", "just", "definitely")
AUXILIARY = r"\b(is|are|was|were|am|will|would|can|could|should|must|did|does|has|had)\b"
NEGATIVE = re.compile(r"\b(not|no|never|nobody|nothing|none|cannot|neither|without)\b|n't", re.I)
CONTRACTIONS = {"will not": "won't", "can not": "can't", "am not": "am not", "may not": "may not"}


class Generator:
    def __init__(self, real_sentences: Sequence[str], seed: int = 0) -> None:
        self.rng = random.Random(seed)
        self.words = Vocabulary()
        self.real = [text for text in real_sentences if not NEGATIVE.search(text)]

    def triples(self, count: int) -> list[Triple]:
        kinds: list[Callable[[], Triple | None]] = [
            self._grammar_swap,
            self._grammar_negation,
            self._real_swap,
            self._real_negation,
        ]
        made: list[Triple] = []
        while len(made) < count:
            kind = self.rng.choices(kinds, weights=(12, 2, 1, 4))[0]
            while (triple := kind()) is None or len(set(triple.sentences)) < 3:
                pass
            made.append(triple)
        return made

    def _grammar_swap(self) -> Triple:
        forms = self.rng.choice(CONVERSES if self._chance(0.12) else CLAUSES)
        first, second = self.rng.choice(forms), self.rng.choice(forms)
        a, b, say = self._scene()
        different = say(second, b, a, True) if self._chance(0.15) else say(first, b, a, False)
        return Triple(say(first, a, b, False), say(second, a, b, True), different, a.text, b.text)

    def _grammar_negation(self) -> Triple | None:
        forms = self.rng.choice(CLAUSES)
        a, b, say = self._scene()
        first, second = self.rng.choice(forms), self.rng.choice(forms)
        plain = say(first, a, b, False), say(second, a, b, True)
        negated = say(self._not(first), a, b, False), say(self._not(second), a, b, True)
        if plain[0] == negated[0] or plain[1] == negated[1]:
            return None
        if self._chance(0.25):
            plain, negated = negated, plain
        return Triple(*map(self._contracted, (*plain, negated[0])))

    def _not(self, form: str) -> str:
        if "~" in form:
            return form.replace("~", " not")
        options = ["{A} did not {base}", "{A} did not {base}", "{A} never {past}"]
        form = form.replace("{A} {past}", self.rng.choice([*options, "{A} failed to {base}"]))
        return form.replace("{A} {present}", "{A} {doesA} not {base}")

    def _scene(self) -> tuple[Phrase, Phrase, Callable[[str, Phrase, Phrase, bool], str]]:
        """Two participants, and a function that words a clause about them in one fixed setting."""
        rng, words = self.rng, self.words
        entry = words.verbs.draw(rng)
        verbs = words.conjugate(entry.word), words.conjugate(self._reworded(entry, 0.5))
        thing = self._noun_phrase(words.things.draw(rng), may_be_plural=False)
        fillers = {
            "modal": rng.choice(MODALS),
            "preposition": rng.choice(PREPOSITIONS),
            "adjective": words.adjectives.draw(rng).word,
            "other": words.verbs.draw(rng).word,
        }
        place = self._noun_phrase(rng.choice([words.things, words.events]).draw(rng)).text
        setting = rng.choice(
            ["", "", "", rng.choice(TIMES), *[f"{rng.choice(PLACES)} {place}"] * 2]
        )
        opener = rng.choice(OPENERS) if self._chance(0.07) else ""
        fronted = self._chance(0.15), self._chance(0.2)
        stop = "." if self._chance(0.7) else ""

        def say(form: str, a: Phrase, b: Phrase, reworded: bool) -> str:
            slots = _agreement(verbs[reworded], a, b) | fillers
            slots |= {"A": a[reworded], "B": b[reworded], "C": thing[reworded]}
            clause = form.replace("~", "").removesuffix("?").format(**slots)
            if form.endswith("?"):
                return f"{clause} {setting}".strip() + "?"
            parts = (setting, opener, clause) if fronted[reworded] else (opener, clause, setting)
            return " ".join(filter(None, parts)) + stop

        a, b = self._participants()
        return a, b, say

    def _participants(self) -> tuple[Phrase, Phrase]:
        rng, words = self.rng, self.words
        classes = [words.people, words.animals, words.groups, words.things, words.events]
        weights = (10, 3, 2, 3, 1.5)
        if self._chance(0.14):
            names = rng.choice([words.names, words.names, words.countries])
            first, second = (Phrase(name, name) for name in rng.sample(names, 2))
            if self._chance(0.3):
                second = self._noun_phrase(words.people.draw(rng))
            return first, second
        kind, other = rng.choices(classes, weights, k=2)
        other = kind if self._chance(0.6) else other
        return self._noun_phrase(kind.draw(rng)), self._noun_phrase(other.draw(rng))

    def _noun_phrase(self, noun: Entry, may_be_plural: bool = True) -> Phrase:
        rng = self.rng
        is_regular = not noun.word.endswith(("man", "s", "child"))
        plural = may_be_plural and is_regular and self._chance(0.18)
        choices = ("the", "the", "", "two", "some") if plural else ("the",) * 5 + ("a",) * 3
        determiner = rng.choice([*choices, rng.choice(("my", "his", "her", "our", "their"))])
        adjective = self.words.adjectives.draw(rng) if self._chance(0.2) else Entry("", (), 0)
        tail = f"{rng.choice(('in', 'with'))} a {self.words.things.draw(rng).word}"
        tail = tail if self._chance(0.05) else ""

        def worded(determiner: str, adjective: str, noun: str) -> str:
            text = " ".join(
                filter(None, (determiner, adjective, with_s(noun) if plural else noun, tail))
            )
            return re.sub(r"\ba (?=[aeiou])", "an ", text)

        other = {"a": "the", "the": "the" if plural else "a"}.get(determiner, determiner)
        reworded = worded(
            other if self._chance(0.15) else determiner,
            self._reworded(adjective, 0.4),
            self._reworded(noun, 0.3),
        )
        return Phrase(worded(determiner, adjective.word, noun.word), reworded, plural)

    def _real_swap(self) -> Triple | None:
        """Exchange two nouns that have a verb, and no conjunction, between them."""
        text = self.rng.choice(self.real)
        tokens = re.findall(r"\w+|\W+", text)
        tags = [self.words.tag.get(token.lower(), "") for token in tokens] + ["", ""]
        nouns = [i for i, tag in enumerate(tags) if tag[:2] == "NN" and tags[i + 2][:2] != "NN"]
        if len(nouns) < 2 or len(tokens) > 28:
            return None
        i, j = nouns[:2]
        between = set(tags[i + 1 : j])
        if between & {"CC", "POS"} or not between & {"VBD", "VBZ", "VBG", "VBN", "VB"}:
            return None
        if {"is", "was", "are", "were"} & set(tokens[i:j]) and not between & {"VBG", "VBN"}:
            return None
        tokens[i], tokens[j] = tokens[j], tokens[i]
        return Triple(text, self._paraphrased(text), "".join(tokens))

    def _real_negation(self) -> Triple | None:
        text = self.rng.choice(self.real)
        same = self._paraphrased(text)
        negated, same_negated = self._negated(text), self._negated(same)
        if negated is None or same_negated is None:
            return None
        if self._chance(0.25):
            return Triple(negated, same_negated, text)
        return Triple(text, same, negated)

    def _negated(self, text: str) -> str | None:
        if self._chance(0.15):
            for pattern, negative in (
                (r"\b(there (?:is|was)|has|had|have) an? ", r"\1 no "),
                (r"^(?:someone|somebody|everyone|he|she) ", "nobody "),
                (r"^an? (\w+(?: \w+)?) is (?=\w+ing)", r"there is no \1 "),
                (r"^(?:an?|some|all|many) (?=.* (?:is|was|are|were) )", "no "),
            ):
                if (negated := re.sub(pattern, negative, text, count=1, flags=re.I)) != text:
                    return negated
        for match in re.finditer(r"(?<= )\w+(?= )", text):
            word, tag = match[0], self.words.tag.get(match[0], "")
            before, after = text[: match.start()], text[match.end() :]
            if re.fullmatch(AUXILIARY, word):
                adverb = "never" if self._chance(0.1) else "not"
                return self._contracted(f"{before}{word} {adverb}{after}")
            if helper := {"VBD": "did", "VBZ": "does", "VBP": "do"}.get(tag):
                negated = f"{helper} not {self.words.base_form(word)}"
                negated = f"never {word}" if self._chance(0.2) else negated
                return self._contracted(before + negated + after)
        return None

    def _paraphrased(self, text: str) -> str:
        for _ in range(self.rng.randint(1, 3)):
            text = with_synonym(text, self.rng)
        if self._chance(0.3):
            text = re.sub(AUXILIARY, rf"\1 {self.rng.choice(HEDGES)}", text, count=1)
        # Moving a phrase teaches that not every change of order is a change of meaning.
        if self._chance(0.4):
            text = re.sub(r"^(.{12,}) ((?:in|on|at|after|when|if) [\w ]+)\.?$", r"\2, \1", text)
        if self._chance(0.5):
            text = re.sub(r"\b(\w+) (and|or) (\w+)(?=[.,]|$)", r"\3 \2 \1", text, count=1)
        return text

    def _contracted(self, text: str) -> str:
        if self._chance(0.6):
            return text
        return re.sub(
            rf"(?:{AUXILIARY}|\bdo|\bhave) not\b",
            lambda match: CONTRACTIONS.get(match[0], match[0].replace(" not", "n't")),
            text,
        )

    def _reworded(self, entry: Entry, chance: float) -> str:
        change = entry.synonyms and self._chance(chance)
        return self.rng.choice(entry.synonyms) if change else entry.word

    def _chance(self, probability: float) -> bool:
        return self.rng.random() < probability


def _agreement(verb: Verb, a: Phrase, b: Phrase) -> dict[str, object]:
    slots: dict[str, object] = {**verb._asdict(), "present": verb.base if a.plural else verb.third}
    for singular, plural in (("is", "are"), ("was", "were"), ("has", "have"), ("does", "do")):
        slots[singular + "A"] = plural if a.plural else singular
        slots[singular + "B"] = plural if b.plural else singular
    return slots
