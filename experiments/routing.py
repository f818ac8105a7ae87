"""Routing on CLINC150 and HWU64: `predict` beside logistic regressions, and each kind of label."""

import functools
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_union

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast._support.markdown import table

from .datasets import Datasets
from .publishing import Results, pivot, publish
from .scorers import peer_encoders

Rows = Sequence[Sequence[str]]  # a text and its intent
MODELS = ("en-small", "en-first")
PENALTIES = (10, 100)  # scikit-learn's C, chosen for each peer on dev


def columns(rows: Rows) -> tuple[list[str], list[str]]:
    return [text for text, _ in rows], [intent for _, intent in rows]


def by_intent(rows: Rows) -> dict[str, list[str]]:
    intents = defaultdict(list)
    for text, intent in rows:
        intents[intent].append(text)
    return dict(intents)


def sample(rows: Rows, each: int) -> Rows:
    rng, intents = random.Random(0), by_intent(rows)
    return [(text, intent) for intent in intents for text in rng.sample(intents[intent], each)]


def sets(data: Datasets, dev: bool) -> Iterator[tuple[str, Rows, Rows, Rows]]:
    """A name, then training, dev and test rows."""
    clinc, hwu = data.clinc, data.hwu64
    for size in (5, 10, "all"):
        train = sample(clinc["train"], size) if isinstance(size, int) else clinc["train"]
        yield f"CLINC150, {size}", train, clinc["val"], clinc["val" if dev else "test"]
    for size, name in ((5, "train_5"), (10, "train_10"), ("all", "train")):
        yield f"HWU64, {size}", hwu[name], hwu["valid"], hwu["valid" if dev else "test"]


def regression(encode: Callable[[list[str]], Any], *splits: Rows) -> float:
    train, dev, test = ((encode(texts), labels) for texts, labels in map(columns, splits))
    fits = (LogisticRegression(C=c, max_iter=200).fit(*train) for c in PENALTIES)
    return float(max(fits, key=lambda fit: fit.score(*dev)).score(*test))


def rejection(model: SentenceSimilarity, train: Rows, test: Rows, strays: Rows) -> Results:
    """Beside it, a cut on the nearest training text's score that keeps as many test requests."""
    index, sides = model.index(columns(train)[0]), (columns(test)[0], columns(strays)[0])
    kept, missed = (np.mean([p.label is not None for p in model.predict(x, True)]) for x in sides)
    inside, outside = ([hit.score for [hit] in index.search(x, 1)] for x in sides)
    nearest = np.mean(outside < np.quantile(inside, 1 - kept))
    return {"kept": float(kept), "rejected": float(1 - missed), "nearest": float(nearest)}


def certainty(model: SentenceSimilarity, test: Rows) -> dict[str, float]:
    """The AUC at which each figure of `predict` tells its right answers from its wrong ones."""
    queries, wanted = columns(test)
    labels, confidences = zip(*model.predict(queries), strict=True)
    is_right = np.array(labels) == wanted
    figures = {"probability": model.predict_proba(queries).max(axis=1), "confidence": confidences}
    return {name: roc_auc_score(is_right, values) for name, values in figures.items()}


def trainers(rows: Rows) -> dict[str, Callable[[SentenceSimilarity], object]]:
    """The same texts under each kind of label. A text is in one matching pair."""
    rng, triplets = random.Random(0), []
    for intent, own in by_intent(rows).items():
        others = [text for text, label in rows if label != intent]
        triplets += [(a, b, rng.choice(others)) for a, b in zip(own[::2], own[1::2], strict=False)]
    yes_or_no = [row for a, b, c in triplets for row in ((a, b, True), (a, c, False))]
    return {
        "no training": lambda model: None,
        "classes": lambda model: model.fit_classes(*columns(rows)),
        "matching pairs": lambda model: model.fit([row[:2] for row in triplets]),
        "triplets": lambda model: model.fit(triplets),
        "yes-or-no pairs": lambda model: model.fit(yes_or_no),
    }


def measure(data: Datasets, dev: bool) -> Results:
    results: Results = defaultdict(list)
    peers, strays = peer_encoders(), data.clinc["oos_val" if dev else "oos_test"]
    for name, train, valid, test in sets(data, dev):
        (texts, labels), (queries, wanted) = columns(train), columns(test)
        load = functools.partial(SentenceSimilarity.load, MODELS[0])

        def add(kind: str, row: str, value: float, column: str = name) -> None:
            results[kind].append({"row": row, "column": column, "value": float(value)})
            print(kind, results[kind][-1], flush=True)

        for start in MODELS:
            began = time.process_time()
            model = SentenceSimilarity.load(start).fit_classes(texts, labels)
            add("seconds", f"`{start}`", time.process_time() - began)
            found = np.array([label for label, _ in model.predict(queries)])
            add("predict", f"`predict`, from `{start}`", np.mean(found == wanted))
            for figure, auc in certainty(model, test).items() if start == MODELS[0] else ():
                add("certainty", figure, auc)
            if start == MODELS[0] and name.startswith("CLINC"):
                given = load().fit_classes(texts, labels, columns(valid))
                for cut, each in (("held-out texts", model), ("the dev split", given)):
                    figures = rejection(each, train, test, strays)
                    results["reject"].append({"set": name, "cut": cut, **figures})
        grams: tuple[dict[str, Any], ...] = ({}, {"analyzer": "char_wb", "ngram_range": (3, 3)})
        tfidf = make_union(*(TfidfVectorizer(sublinear_tf=True, **kind) for kind in grams))
        for peer, encode in {"TF-IDF": tfidf.fit(texts).transform, **peers}.items():
            add("predict", f"{peer}, logistic regression", regression(encode, train, valid, test))
        for kind, fit in trainers(train).items() if name.endswith("10") else ():
            fit(model := load())
            found = np.array([labels[hit.position] for [hit] in model.search(queries, texts, 1)])
            add("kinds", kind, np.mean(found == wanted))
    return results


def blocks(results: Results) -> dict[str, str]:
    shares = ("kept", "rejected", "nearest")
    rejected = ([r["set"], r["cut"], *(f"{r[k]:.1%}" for k in shares)] for r in results["reject"])
    header = ("", "cut chosen on", "in scope, kept", "out of scope, rejected", "by nearest text")
    return {
        "routing": pivot(results["predict"], ".3f"),
        "routing-seconds": pivot(results["seconds"], ".0f"),
        "routing-certainty": pivot(results["certainty"], ".2f"),
        "routing-reject": table(header, rejected),
        "routing-kinds": pivot(results["kinds"], ".3f"),
    }


if __name__ == "__main__":
    publish("routing", __doc__, measure, blocks)
