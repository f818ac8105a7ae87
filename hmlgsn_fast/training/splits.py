"""From the caller's files to the pairs of a run, with every label on the scale 0 to 1."""

import hashlib
import json
import logging
import random
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hmlgsn_fast.data import Pair, Pairs
from hmlgsn_fast.training import overlap
from hmlgsn_fast.training.augment import with_synonym, wordnet
from hmlgsn_fast.training.evaluation import is_binary, labelled, on_scale
from hmlgsn_fast.training.validation import PairValidation

logger = logging.getLogger(__name__)

DEV_SHARE = 0.1
MIN_DEV = 2
MAX_DEV = 5000
# With fewer dev pairs than this, the training pairs join them to fit the calibration.
MIN_CALIBRATION_PAIRS = 200


@dataclass(frozen=True)
class Splits:
    train: list[Pair]
    dev: list[Pair]
    pretrain: list[Pair]
    score_range: tuple[float, float]
    measure: str  # on dev: "pearson" or "auc"
    suits_calibration: bool

    @property
    def validation(self) -> PairValidation:
        return PairValidation(self.dev, self.score_range, self.measure)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for pairs in (self.train, self.dev, self.pretrain):
            digest.update(json.dumps([(p.left, p.right, p.score) for p in pairs]).encode())
        return digest.hexdigest()


def make_splits(
    files: Sequence[Pairs],
    dev_file: Pairs | None,
    pretrain_files: Sequence[Pairs],
    seed: int,
) -> Splits:
    if not files:
        raise ValueError("there are no pairs to train on")
    train = normalised(files)
    if dev_file is None:
        train, dev = hold_out(train, seed)
    else:
        dev = normalised([on_scale(dev_file, files[0].score_range)])
        warn_of_shared(dev, train)
    if len({pair.score for pair in train}) == 1:
        warnings.warn(
            "every training pair has the same label: there is no order to learn", stacklevel=3
        )

    pretrain = normalised(pretrain_files)
    kept = overlap.without(pretrain, dev)
    if len(kept) < len(pretrain):
        logger.info("dropped %d pre-training pairs that are dev pairs", len(pretrain) - len(kept))
    score_range = files[0].score_range
    measure = pair_validation(dev, train + dev, score_range).measure
    # A curve fitted to yes and no is a step, which gives all near neighbours a score of 1.
    is_step = is_binary((pair.score for pair in calibration_pairs(train, dev)), (0, 1))
    return Splits(train, dev, kept, score_range, measure, suits_calibration=not is_step)


def calibration_pairs(train: list[Pair], dev: list[Pair]) -> list[Pair]:
    return dev if len(dev) >= MIN_CALIBRATION_PAIRS else dev + train


def pair_validation(
    dev: list[Pair], all_pairs: Sequence[Pair], score_range: tuple[float, float]
) -> PairValidation:
    """`all_pairs` tell the kind of the labels, which a small dev set may not show."""
    binary = is_binary((pair.score for pair in all_pairs), (0, 1))
    return PairValidation(dev, score_range, "auc" if binary else "pearson")


def warn_of_shared(dev: Sequence[Pair], train: Sequence[Pair]) -> None:
    if shared := len(dev) - len(overlap.without(dev, train)):
        warnings.warn(
            f"{shared:,} of the {len(dev):,} dev pairs are also training pairs, "
            "so the dev figures flatter the model",
            stacklevel=4,
        )


def dev_size(count: int) -> int:
    return min(max(MIN_DEV, round(DEV_SHARE * count)), MAX_DEV)


def synonym_copies(pairs: Sequence[Pair], copies: int, seed: int) -> list[Pair]:
    """Each pair again, `copies` times, with a word on each side replaced by a WordNet synonym."""
    if not copies:
        return []
    try:
        wordnet()
    except FileNotFoundError as error:
        warnings.warn(f"training without the recipe's synonyms. {error}", stacklevel=3)
        return []
    rng = random.Random(seed)
    return [
        replace(pair, left=with_synonym(pair.left, rng), right=with_synonym(pair.right, rng))
        for pair in pairs
        for _ in range(copies)
    ]


def sentences(*groups: Sequence[Pair]) -> list[str]:
    """The distinct texts, in order of first use."""
    return list(dict.fromkeys(t for pairs in groups for p in pairs for t in (p.left, p.right)))


def normalised(files: Sequence[Pairs]) -> list[Pair]:
    pairs = []
    for file in files:
        low, high = file.score_range
        for pair in labelled(file):
            assert pair.score is not None
            pairs.append(replace(pair, score=(pair.score - low) / (high - low)))
    return pairs


def hold_out(pairs: list[Pair], seed: int) -> tuple[list[Pair], list[Pair]]:
    """Repeats of a pair stay together, so that none is on both sides."""
    hashes = [overlap.pair_hash(pair) for pair in pairs]
    distinct = list(dict.fromkeys(hashes))
    if len(distinct) <= MIN_DEV:
        raise ValueError(
            f"{len(distinct)} distinct pairs are too few to hold some out for validation; "
            "give more, or give dev pairs (--dev)"
        )
    held = set(random.Random(seed).sample(distinct, dev_size(len(distinct))))
    train = [pair for pair, key in zip(pairs, hashes, strict=True) if key not in held]
    dev = [pair for pair, key in zip(pairs, hashes, strict=True) if key in held]
    logger.info("no dev pairs were given: holding out %d of %d pairs", len(dev), len(pairs))
    return train, dev
