"""Generated triples: a sentence, one that says the same, and a near copy that does not.

A teacher barely sees these differences and a mean of word vectors cannot, so they carry their own
targets. Most fill the frames of frames.toml, and the rest are small edits of real sentences.
"""

import random
import re
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from experiments.bundled.vocabulary import NEGATIVE, conjugated, word_classes

EDITS = {"swap": 3, "polarity": 12, "number": 3}  # beside the frames' weights
REWORDED = 0.6  # the chance that a paraphrase draws a slot's wording anew
SLOT = re.compile(r"\{([A-Za-z_]+)(\d?)(?:\.(\w+))?\}")
AUXILIARY = r"\b(?:is|are|was|were|am|will|would|can|could|should|must|did|does|do|has|have|had)\b"
OBJECTS = {"I": "me", "we": "us", "he": "him", "she": "her", "they": "them"}
POSSESSIVES = {"me": "my", "us": "our", "him": "his", "her": "her", "them": "their", "you": "your"}
PLURALS = {"is": "are", "was": "were", "has": "have", "does": "do"}
CONTRACTIONS = {"will not": "won't", "can not": "can't", "am not": "am not"}

# A slot's text in the sentence, and in its paraphrase.
Wordings = tuple[str, str]


class Triple(NamedTuple):
    kind: str  # "swap", "number", "negate", or "affirm" where the anchor is the negative one
    anchor: str
    same: str
    different: str
    # The anchor's agent or source, and its patient or target; or its number, and the other one.
    agent: str = ""
    patient: str = ""
    is_edit: bool = False  # of a real sentence

    @property
    def sentences(self) -> tuple[str, str, str]:
        return self.anchor, self.same, self.different


class Generator:
    def __init__(self, real_sentences: Sequence[str], seed: int = 0) -> None:
        self.rng = random.Random(seed)
        self.classes = word_classes(real_sentences)
        text = Path(__file__).with_name("frames.toml").read_text(encoding="utf-8")
        self.frames: list[dict[str, Any]] = tomllib.loads(text)["frames"]
        self.real = [t for t in real_sentences if len(t) < 90 and not NEGATIVE.search(t)]
        self.number_words = {entry[0]: entry[1] for entry in self.classes["spelt"]}
        mined = (self.classes[f"seen_{name}"] for name in ("noun", "verb", "adjective"))
        self.synonyms = {entry[0]: entry[-1] for entries in mined for entry in entries}
        self.negatives = {
            conjugated(verb, form): f"{helper} not {conjugated(verb, 'base')}"
            for name in ("seen_verb", "chore", "deed", "give", "go", "operate")
            for entry in self.classes[name]
            for verb in entry
            for form, helper in (("past", "did"), ("third", "does"))
        }

    def triples(self, count: int) -> list[Triple]:
        sources: list[Any] = [*self.frames, *EDITS]
        weights = [*(frame["weight"] for frame in self.frames), *EDITS.values()]
        made = []
        for source in self.rng.choices(sources, weights, k=count):
            make: Callable[[Any], Triple | None]
            make = self._edited if isinstance(source, str) else self._framed
            while (triple := make(source)) is None or len(set(triple.sentences)) < 3:
                pass
            made.append(triple._replace(is_edit=isinstance(source, str)))
        return made

    def _framed(self, frames: dict[str, Any]) -> Triple:
        rng, kind = self.rng, frames["kind"]
        forms = rng.choice(frames["lines"].strip().splitlines()).split(" | ")
        first, second = (self._chosen(rng.choice(forms)) for _ in range(2))
        first, second = self._in_setting(first, second)
        slots: dict[str, Wordings] = {}
        if kind == "swap":
            between = rng.choice(frames["between"])
            slots = {"A": self._drawn(between), "B": self._drawn(between)}
        number, other = self._numbers()
        slots["N"] = self._spelt(number), self._spelt(number)
        slots["number"] = (self._numbers()[0],) * 2
        is_negative, style = kind == "polarity" and self._chance(0.4), rng.random()

        def say(form: str, wording: int, is_negative: bool, style: float) -> str:
            form = re.sub(r"(\w+)~", r"[\1;\1 not]", form)
            form = re.sub(r"\[(.*?);(.*?)\]", r"\2" if is_negative else r"\1", form)
            return _tidied(self._filled(form, slots, wording), style)

        anchor, same = say(first, 0, is_negative, style), say(second, 1, is_negative, rng.random())
        if kind == "polarity":
            different = say(first, 0, not is_negative, style)
            return Triple("affirm" if is_negative else "negate", anchor, same, different)
        if kind == "number":
            written = slots["N"][0]
            other = other if written == number else self._spelt(other, 1)
            slots["N"] = other, other
            return Triple(kind, anchor, same, say(first, 0, False, style), written, other)
        agent, patient = slots["B"], slots["A"] = slots["A"], slots["B"]
        return Triple(kind, anchor, same, say(first, 0, False, style), agent[0], patient[0])

    def _chosen(self, form: str) -> str:
        return re.sub(r"\((.*?)\)", lambda match: self.rng.choice(match[1].split("/")), form)

    def _in_setting(self, first: str, second: str) -> tuple[str, str]:
        """Adds a time, a place or an opening, which a paraphrase may put elsewhere."""
        rng = self.rng
        setting = rng.choice(["", "", "", "{when}", "{where2}", "{seen_setting}", "{seen_setting}"])
        lead = "{lead}" if self._chance(0.12) and "?" not in first + second else ""
        stop = rng.choice([".", ""])

        def placed(form: str) -> str:
            clause, end = form.removesuffix("?"), "?" * ("?" in form and self._chance(0.7)) or stop
            parts = (setting, clause) if self._chance(0.15) else (clause, setting)
            return " ".join((lead, *parts)).strip() + end

        return placed(first), placed(second)

    def _filled(self, form: str, slots: dict[str, Wordings], wording: int) -> str:
        def fill(match: re.Match[str]) -> str:
            name, index, verb_form = match.groups()
            if name in ("a", "b"):
                text = slots[name.upper()][wording]
                return OBJECTS.get(text, text)
            if name + index not in slots:
                slots[name + index] = self._drawn(name)
            text = slots[name + index][wording]
            return conjugated(text, verb_form) if verb_form else text

        return SLOT.sub(fill, form)

    def _drawn(self, name: str) -> Wordings:
        entry = self.rng.choice(self.classes[name])
        first = self.rng.choice(entry)
        second = self.rng.choice(entry) if self._chance(REWORDED) else first
        inner: dict[str, Wordings] = {}
        return self._filled(first, inner, 0), self._filled(second, inner, 1)

    def _numbers(self) -> tuple[str, str]:
        """A number, and one that is easy to mistake for it."""
        rng = self.rng
        if self._chance(0.35):
            number, other = rng.sample(list(self.number_words), 2)
            return number, other
        digits = str(rng.randrange(1, rng.choice([10, 60, 100, 1000, 10_000, 100_000])))
        if self._chance(0.15):
            digits = digits[:2] + rng.choice([":00", ":15", ":30", ":45", ".5", ".99", ".25"])
        return digits, self._changed(digits)

    def _changed(self, number: str) -> str:
        rng, characters = self.rng, list(number)
        places = [i for i, character in enumerate(number) if character.isdigit()]
        if len(places) > 1 and self._chance(0.5):
            i, j = rng.sample(places, 2)
            characters[i], characters[j] = characters[j], characters[i]
        else:
            characters[rng.choice(places)] = str(rng.randrange(1, rng.choice([10, 10, 20])))
        return "".join(characters)

    def _spelt(self, number: str, chance: float = 0.35) -> str:
        return self.number_words.get(number, number) if self._chance(chance) else number

    def _edited(self, kind: str) -> Triple | None:
        text, style = self.rng.choice(self.real), self.rng.random()
        if kind == "number":
            if not (match := re.search(r"\d+", text)):
                return None
            other = self._changed(match[0])
            different = text.replace(match[0], other, 1)
            return Triple(kind, text, self._reworded(text), different, match[0], other)
        if kind == "swap":
            noun = r"((?:the |an? )?[A-Za-z]+)"
            between = r"(\bfrom )" + noun + r"( (?:in)?to )" + noun + r"(?=[.,?]|$| (?:in|on|and) )"
            acts = r"(?i)^((?:the|an?) )(\w+)( (?:is \w+ing|\w+ed) (?:the|an?) )(\w+)(?=\.| [io]n )"
            if not (match := re.search(self.rng.choice([between, acts]), text)):
                return None
            different = text.replace(match[0], match.expand(r"\1\4\3\2"))
            return Triple(kind, text, self._reworded(text), different, match[2], match[4])
        same, seed = self._reworded(text), self.rng.random()
        negated, same_negated = self._negated(text, seed), self._negated(same, seed)
        if negated is None or same_negated is None:
            return None
        if self._chance(0.4):
            return Triple("affirm", _tidied(negated, style), _tidied(same_negated, seed), text)
        return Triple("negate", text, same, _tidied(negated, style))

    def _negated(self, text: str, choice: float) -> str | None:
        edits = [(r"\bwith\b", "without")] * (choice < 0.5) + [
            (r"(?i)\b(there (?:is|was)|has|had|have) an? ", r"\1 no "),
            (r"(?i)^(?:someone|somebody|everyone) ", "nobody "),
            *[(r"(?i)^an? (\w+(?: \w+)?) is (?=\w+ing)", r"there is no \1 ")] * (choice > 0.8),
            (rf"(?<= )({AUXILIARY})(?= )", r"\1 never" if choice > 0.95 else r"\1 not"),
        ]
        for pattern, negative in edits:
            if (negated := re.sub(pattern, negative, text, count=1)) != text:
                return negated
        verb = next((word for word in text.split()[1:4] if word in self.negatives), None)
        return None if verb is None else text.replace(f" {verb}", f" {self.negatives[verb]}", 1)

    def _reworded(self, text: str) -> str:
        def synonym(match: re.Match[str]) -> str:
            return self.synonyms.get(match[0], match[0]) if self._chance(0.5) else match[0]

        # Moving a phrase teaches that not every change of order is a change of meaning.
        if self._chance(0.4):
            text = re.sub(r"^(.{12,}) ((?:in|on|at|after|when|if) [\w ]+)\.?$", r"\2, \1", text)
        text = re.sub(r"\b(\w+) (and|or) (\w+)(?=[.,]|$)", r"\3 \2 \1", text, count=1)
        return re.sub(r"\b[a-z]+\b", synonym, text)

    def _chance(self, probability: float) -> bool:
        return self.rng.random() < probability


def _tidied(text: str, style: float) -> str:
    """Mends agreement. The higher `style` is, from 0 to 1, the more is contracted."""
    text = re.sub(r":\w+:\w+", lambda m: m[0] * m[0][1].isdigit(), " ".join(text.split()))
    text = re.sub(r"\ba (?=[aeiou])", "an ", text).replace("$ ", "$").replace(" %", "%")
    text = re.sub(r"\b(no|any) (?:an?|the|my) ", r"\1 ", text)
    text = re.sub(r"\b(me|us|him|her|them|you)'s", lambda m: POSSESSIVES[m[1]], text)
    text = re.sub(r"\bI is\b", "I am", text)
    text = re.sub(
        r"\b(I(?! was)|you|we|they) (is|was|has|does)\b", lambda m: f"{m[1]} {PLURALS[m[2]]}", text
    )
    if style > 0.6:
        text = re.sub(
            r"(?i)\b(i|we|you|they) (?:a(m|re)|ha(ve)|wi(ll)|woul(d)) ", r"\1'\2\3\4\5 ", text
        )
    if style > 0.85:
        text = text.replace(" is ", "'s ", 1)
    if style > 0.3:
        negative = rf"{AUXILIARY} not\b"
        text = re.sub(negative, lambda m: CONTRACTIONS.get(m[0], m[0][:-4] + "n't"), text)
    if 0.3 < style < 0.36:  # typed in haste
        text = text.replace("n't", "nt")
    return " ".join(text.replace("can not", "cannot").split())
