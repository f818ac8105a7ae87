"""Product matching on Abt-Buy: each of Abt's names takes the nearest of all Buy's."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from hmlgsn_fast import SentenceSimilarity

from .datasets import ABT_BUY, Datasets
from .publishing import Results, pivot, publish
from .scorers import peer_encoders


def measure(data: Datasets, dev: bool) -> Results:
    rows = [row for split in ABT_BUY for row in data.abt_buy(split)]
    abt, buy = (list(dict.fromkeys(str(row[side]) for row in rows)) for side in (0, 1))
    matches = {(left, right) for left, right, same in rows if same}
    train = [(left, right) for left, right, same in data.abt_buy("train") if same]
    asked = {left for left, _, same in data.abt_buy("valid" if dev else "test") if same}
    queries, runs = sorted(asked - {left for left, _ in train}), []

    def add(row: str, column: str, encode: Callable[[list[str]], Any]) -> None:
        nearest = np.ravel((encode(queries) @ encode(buy).T).argmax(axis=1))
        right = [(query, buy[at]) in matches for query, at in zip(queries, nearest, strict=True)]
        runs.append({"row": row, "column": column, "value": float(np.mean(right))})

    for name in ("en-small", "en-first"):
        for seed in (None, 0, 1, 2):
            model = SentenceSimilarity.load(name)
            if seed is not None:
                model.fit(train, seed=seed)
            column = "not trained" if seed is None else f"`fit`, seed {seed}"
            add(f"`{name}`", column, functools.partial(model.encode, normalize=True))
    for name, encode in peer_encoders().items():
        add(name, "not trained", encode)
    for low, high in ((3, 3), (3, 5)):
        tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(low, high), sublinear_tf=True)
        size = f"{low} to {high}" if high > low else low
        add(f"TF-IDF of {size} characters", "not trained", tfidf.fit(abt + buy).transform)

    return {"runs": runs, "sizes": [len(train), len(queries), len(buy)]}


def blocks(results: Results) -> dict[str, str]:
    note = "\nTraining takes {:,} pairs, and the test is {:,} other products among {:,}.\n"
    return {"matching": pivot(results["runs"], ".3f") + note.format(*results["sizes"])}


if __name__ == "__main__":
    publish("matching", __doc__, measure, blocks)
