"""Model-labelled triples: a sentence, a paraphrase, and a role swap or a negation of it.

A language model wrote them one by one, apart from the generator of the training triples.
"""

from pathlib import Path

import numpy as np

from experiments.scorers import Scorer


def read(split: str) -> list[list[str]]:
    """Rows of kind, sentence, paraphrase and contrast, from "dev" or "test"."""
    lines = Path(__file__).with_name(f"{split}.tsv").read_text(encoding="utf-8").splitlines()
    return [line.split("\t") for line in lines[1:]]


def accuracy(score: Scorer, split: str) -> dict[str, float]:
    """How often the paraphrase scores higher than the contrast, in all and by kind."""
    kinds, sentences, paraphrases, contrasts = zip(*read(split), strict=True)
    right = score(sentences, paraphrases) > score(sentences, contrasts)
    by_kind = {kind: float(right[np.array(kinds) == kind].mean()) for kind in sorted(set(kinds))}
    return {"all": float(right.mean()), **by_kind}
