"""Model-labelled triples: a sentence, a paraphrase, and a near copy that differs.

A language model wrote them one by one, apart from the generator of the training triples.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from experiments.scorers import Scorer

SETS = ("dev", "test", "everyday-dev", "everyday-test")


def read(split: str) -> list[list[str]]:
    """Rows of kind, sentence, paraphrase and contrast, from one of `SETS`."""
    lines = Path(__file__).with_name(f"{split}.tsv").read_text(encoding="utf-8").splitlines()
    return [line.split("\t") for line in lines[1:]]


def is_right(score: Scorer, triples: Sequence[Sequence[str]]) -> NDArray[np.bool_]:
    sentences, paraphrases, contrasts = zip(*triples, strict=True)
    return score(sentences, paraphrases) > score(sentences, contrasts)


def accuracy(score: Scorer, split: str) -> dict[str, float]:
    """How often the paraphrase scores higher than the contrast, in all and by kind."""
    rows = read(split)
    kinds, right = [row[0] for row in rows], is_right(score, [row[1:] for row in rows])
    by_kind = {kind: float(right[np.array(kinds) == kind].mean()) for kind in sorted(set(kinds))}
    return {"all": float(right.mean()), **by_kind}
