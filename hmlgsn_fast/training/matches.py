"""From classes, matching pairs and triplets to the examples of a run with the ranking loss."""

import hashlib
import json
import logging
import random
import warnings
from collections import ChainMap, Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hmlgsn_fast.data import Classes, Pair, Pairs, Triplet
from hmlgsn_fast.data.options import option
from hmlgsn_fast.inference.router import LABEL_TYPES
from hmlgsn_fast.training import overlap
from hmlgsn_fast.training.evaluation import labelled
from hmlgsn_fast.training.splits import (
    dev_size,
    hold_out,
    normalised,
    pair_validation,
    warn_of_shared,
)
from hmlgsn_fast.training.validation import RetrievalValidation, Validation

logger = logging.getLogger(__name__)

# Validation encodes its candidates after every epoch.
MAX_CANDIDATES = 20_000
# A few dev pairs are too easy to tell apart, so training texts make up this number.
MIN_CANDIDATES = 1000
CLASS_LIKE_REPEATS = 5


class Match(NamedTuple):
    anchor: str
    positive: str | None = None  # None: any other text of its group, drawn anew each time
    negative: str | None = None


@dataclass(frozen=True)
class Matches:
    train: list[Match]
    groups: dict[str, int]  # of every training text; those of one group match
    validation: Validation
    labels: Sequence[Hashable] = ()  # of each group, if the groups are classes

    def digest(self) -> str:
        made_of = [self.train, self.groups, self.validation.texts]
        return hashlib.sha256(json.dumps(made_of).encode()).hexdigest()

    def pairs(self) -> list[Pair]:
        return [Pair(match.anchor, match.positive) for match in self.train if match.positive]


def all_match(files: Sequence[Pairs]) -> bool:
    """Whether the pairs have no labels, or only one, which is not the lowest of its scale."""
    labels = [{pair.score for pair in file} - {None} for file in files]
    lowest = any(file.score_range[0] in found for file, found in zip(files, labels, strict=True))
    # An unlabelled file beside a graded one is an error, which the graded pairs' reader reports.
    return any(map(len, files)) and not lowest and len(set().union(*labels)) <= 1


def of_pairs(files: Sequence[Pairs], dev_file: Pairs | None, seed: int) -> Matches:
    train = [pair for file in files for pair in _matching(file)]
    logger.info("no labels tell the pairs apart: taking each as a match, and ranking the rest")
    if len({pair.right for pair in train}) * CLASS_LIKE_REPEATS <= len(train):
        warnings.warn(
            "the second texts of the pairs repeat as labels do; if they are labels, "
            "give --classes TEXT,LABEL (fit_classes in Python)",
            stacklevel=3,
        )
    if dev_file is None:
        train, dev = hold_out(train, seed)
    else:
        dev = _matching(dev_file) if all_match([dev_file]) else normalised([dev_file])
        warn_of_shared(dev, train)
    groups = _linked(train)
    _check_groups(groups)

    validation: Validation
    if dev_file is None or all_match([dev_file]):
        candidates = dict.fromkeys(text for pair in dev for text in _texts(pair)[1:])
        for pair in train:
            if len(candidates) < MIN_CANDIDATES:
                candidates |= dict.fromkeys(_texts(pair)[1:])
        queries = [pair.left for pair in dev]
        validation = RetrievalValidation(queries, list(candidates), _linked(train + dev), "mrr")
    else:
        validation = pair_validation(dev, dev, dev_file.score_range)
    return Matches([Match(*_texts(pair)) for pair in train], groups, validation)


def of_classes(files: Sequence[Classes], dev_file: Classes | None, seed: int) -> Matches:
    numbers: dict[Hashable, int] = {}
    groups, rng = _numbered(files, numbers), random.Random(seed)
    _check_groups(groups)
    if dev_file is None:
        dev = _held_out(groups, rng)
        logger.info("no dev texts were given: holding out %d of %d texts", len(dev), len(groups))
        groups = {text: group for text, group in groups.items() if text not in dev}
    else:
        dev = _usable(_numbered([dev_file], numbers), groups, dev_file.name)

    # In random order, but the first of each class before any second, so that none is cut off.
    seen: Counter[int] = Counter()
    places = {}
    for text in rng.sample(list(groups), len(groups)):
        places[text] = seen[groups[text]]
        seen[groups[text]] += 1
    candidates = sorted(places, key=places.__getitem__)[: max(MAX_CANDIDATES, len(seen))]
    validation = RetrievalValidation(list(dev), candidates, groups | dev, "accuracy")
    spellings = ChainMap(*(file.spellings for file in files))
    labels = [_storable(spellings.get(label, label)) for label in numbers]
    return Matches([Match(text) for text in groups], groups, validation, labels)


def _storable(label: Hashable) -> Hashable:
    plain = label.item() if isinstance(label, np.generic) else label
    return plain if type(plain) in LABEL_TYPES else str(label)


def _matching(file: Pairs) -> list[Pair]:
    if file.labelled():
        file = labelled(file)
    elif file._unread:
        raise ValueError(
            f"{file.name} has no labelled pairs, but its column {file._unread[0]!r} may mean "
            f"that some do not match; give {option('columns')} as LEFT,RIGHT,SCORE, "
            "or as LEFT,RIGHT if all do"
        )
    kept = [p for p in file if p.left.strip() and p.right.strip() and p.left != p.right]
    if not kept:
        raise ValueError(f"{file.name} has no pair of two different texts")
    if skipped := len(file) - len(kept):
        warnings.warn(
            f"{file.name}: skipped {skipped:,} of {len(file):,} pairs, "
            "which have a blank text, or the same text twice",
            stacklevel=4,
        )
    return kept


def _texts(pair: Pair) -> tuple[str, ...]:
    third = (pair.negative,) if isinstance(pair, Triplet) else ()
    return pair.left, pair.right, *third


def _linked(pairs: Sequence[Pair]) -> dict[str, int]:
    """Connected components: two texts that match a third are not each other's negatives."""
    neighbours: dict[str, list[str]] = {text: [] for pair in pairs for text in _texts(pair)}
    for pair in pairs:
        neighbours[pair.left].append(pair.right)
        neighbours[pair.right].append(pair.left)
    groups: dict[str, int] = {}
    for group, first in enumerate(neighbours):
        stack = [first]
        while stack:
            if (text := stack.pop()) not in groups:
                groups[text] = group
                stack += neighbours[text]
    return groups


def _check_groups(groups: dict[str, int]) -> None:
    sizes = Counter(groups.values())
    if len(sizes) < 2:
        raise ValueError(
            "every text matches every other, by its class or through a chain of pairs, "
            "so there is nothing to tell apart; give two classes or more"
        )
    if max(sizes.values()) < 2:
        raise ValueError("no two texts are in one class; check that the labels are not ids")
    if (share := max(sizes.values()) / len(groups)) > 0.9:
        warnings.warn(
            f"{share:.0%} of the texts match each other, by their class or through a chain of "
            "pairs, which leaves few negatives to learn from",
            stacklevel=4,
        )


def _numbered(files: Sequence[Classes], numbers: dict[Hashable, int]) -> dict[str, int]:
    """The class of each distinct text. New labels are added to `numbers`."""
    found = defaultdict(set)
    for file in files:
        if not file.texts:
            raise ValueError(f"{file.name} has no texts with labels")
        for text, label in zip(file.texts, file.labels, strict=True):
            found[text].add(numbers.setdefault(label, len(numbers)))
    shared = [text for text, classes in found.items() if len(classes) > 1]
    if len(shared) == len(found):
        raise ValueError("every text is in several classes; give the texts first, then the labels")
    if shared:
        warnings.warn(
            f"skipped {len(shared):,} of {len(found):,} texts, which are in more than one class, "
            f"such as {shared[0][:60]!r}",
            stacklevel=4,
        )
    return {text: min(classes) for text, classes in found.items() if len(classes) == 1}


def _held_out(groups: dict[str, int], rng: random.Random) -> dict[str, int]:
    """Every class keeps two texts, and a text that is repeated in another spelling stays."""
    sizes, spellings = Counter(groups.values()), Counter(map(overlap.sentence_key, groups))
    held: dict[str, int] = {}
    for text in rng.sample(list(groups), len(groups)):
        is_spare = sizes[groups[text]] > 2 and spellings[overlap.sentence_key(text)] == 1
        if is_spare and len(held) < dev_size(len(groups)):
            held[text] = groups[text]
            sizes[groups[text]] -= 1
    if not held:
        raise ValueError(
            "no class has three distinct texts, so none can be held out for validation; "
            "give more, or give dev texts (--dev)"
        )
    return held


def _usable(dev: dict[str, int], train: dict[str, int], name: str) -> dict[str, int]:
    known = set(train.values())
    kept = {text: group for text, group in dev.items() if group in known and text not in train}
    cause = "are training texts too, or are in classes that no training text has"
    if not kept:
        raise ValueError(f"{name}: all of the dev texts {cause}")
    if skipped := len(dev) - len(kept):
        message = f"{name}: skipped {skipped:,} of {len(dev):,} dev texts, which {cause}"
        warnings.warn(message, stacklevel=4)
    return kept
