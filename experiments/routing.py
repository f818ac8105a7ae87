"""Routing on CLINC150: each test request takes the intent of its nearest training text."""

import argparse
import json
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast._support.markdown import table
from hmlgsn_fast.inference.distances import normalized
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.training import teacher

from .datasets import MINILM, Datasets
from .publishing import RESULTS, Results, update_page, write_results
from .scorers import unit_means

# Intents, and training texts for each. The smaller sets are seeded samples.
SIZES = {
    "150 intents, 100 texts each": (150, 100),
    "150, 10 each": (150, 10),
    "15, 100 each": (15, 100),
    "15, 10 each": (15, 10),
}
Encode = Callable[[Sequence[str]], NDArray[np.float32]]
Intents = dict[str, list[str]]


def by_intent(rows: Sequence[Sequence[str]]) -> Intents:
    intents = defaultdict(list)
    for text, intent in rows:
        intents[intent].append(text)
    return dict(intents)


def flat(intents: Intents) -> tuple[list[str], list[str]]:
    rows = [(text, intent) for intent, texts in intents.items() for text in texts]
    return [text for text, _ in rows], [intent for _, intent in rows]


def trainers(intents: Intents) -> dict[str, Callable[[SentenceSimilarity], object]]:
    """The same texts under each kind of label. A text is in one matching pair."""
    rng, (texts, labels) = random.Random(0), flat(intents)
    triplets = []
    for intent, own in intents.items():
        others = [text for text, label in zip(texts, labels, strict=True) if label != intent]
        triplets += [(a, b, rng.choice(others)) for a, b in zip(own[::2], own[1::2], strict=True)]
    yes_or_no = [row for a, b, c in triplets for row in ((a, b, True), (a, c, False))]
    return {
        "`en-small`": lambda model: None,
        "after `fit_classes`": lambda model: model.fit_classes(texts, labels),
        "after `fit` on matching pairs": lambda model: model.fit([row[:2] for row in triplets]),
        "after `fit` on triplets": lambda model: model.fit(triplets),
        "after `fit` on yes-or-no pairs": lambda model: model.fit(yes_or_no),
    }


def peer_vectors(texts: list[str]) -> dict[str, dict[str, NDArray[np.float32]]]:
    peers: dict[str, Encode] = {
        "WordLlama, not trained": lambda x: unit_means(Lexicon.default(), x).numpy(),
        "all-MiniLM-L6-v2, not trained": lambda x: teacher.embed(teacher.load(MINILM), x).numpy(),
    }
    return {
        name: dict(zip(texts, normalized(encode(texts)), strict=True))
        for name, encode in peers.items()
    }


def routed(model: SentenceSimilarity, train: Intents, test: Intents, strays: list[str]) -> Results:
    (texts, labels), (queries, wanted) = flat(train), flat(test)
    index = model.index(texts)
    hits = [hit for [hit] in index.search(queries, 1)]
    is_right = np.array([labels[hit.position] for hit in hits]) == wanted
    scores = np.array([hit.score for hit in hits])
    return {
        "accuracy": float(is_right.mean()),
        "right": float(np.median(scores[is_right])),
        "wrong": float(np.median(scores[~is_right])),
        "out_of_scope": float(np.median([hit.score for [hit] in index.search(strays, 1)])),
        "saturated": float((scores > 0.999).mean()),
    }


def measure(data: dict[str, Any], split: str) -> list[Results]:
    all_train, all_test = by_intent(data["train"]), by_intent(data[split])
    strays = [text for text, _ in data[f"oos_{split}"]]
    peers = peer_vectors(flat(all_train)[0] + flat(all_test)[0])
    runs: list[Results] = []
    for size, (intents, each) in SIZES.items():
        rng = random.Random(0)
        train = {i: rng.sample(all_train[i], each) for i in rng.sample(list(all_train), intents)}
        test = {intent: all_test[intent] for intent in train}
        for name, fit in trainers(train).items():
            model, began = SentenceSimilarity.load("en-small"), time.process_time()
            fit(model)
            run = {"model": name, "size": size, "cpu_seconds": time.process_time() - began}
            runs.append(run | routed(model, train, test, strays))
            print(json.dumps(runs[-1]), flush=True)
        (texts, labels), (queries, wanted) = flat(train), flat(test)
        for name, vectors in peers.items():
            left, right = (np.array([vectors[text] for text in side]) for side in (queries, texts))
            is_right = np.array(labels)[(left @ right.T).argmax(axis=1)] == wanted
            runs.append({"model": name, "size": size, "accuracy": float(is_right.mean())})
    return runs


def blocks(results: Results) -> dict[str, str]:
    runs, accuracy = results["runs"], defaultdict(list)
    for run in runs:
        accuracy[run["model"]].append(f"{run['accuracy']:.3f}")
    medians = ("right", "wrong", "out_of_scope")
    scores = [
        (
            run["model"],
            *(f"{run[key]:.2f}" for key in medians),
            f"{run['saturated']:.1%}",
            f"{run['cpu_seconds']:.0f}",
        )
        for run in runs
        if run["size"] == next(iter(SIZES)) and "right" in run
    ]
    header = ("", "right", "wrong", "out of scope", "above 0.999", "CPU seconds to train")
    return {
        "routing": table(("", *SIZES), ((name, *cells) for name, cells in accuracy.items())),
        "routing-scores": table(header, scores),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.routing", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds clinc/")
    parser.add_argument("--dev", action="store_true", help="use the dev split, and write nothing")
    args = parser.parse_args()
    torch.set_num_threads(1)
    data = Datasets(args.data.expanduser()).clinc
    results = {"runs": measure(data, "val" if args.dev else "test")}
    print(*blocks(results).values(), sep="\n")
    if not args.dev:
        write_results(RESULTS / "routing.json", results)
        update_page("accuracy.md", blocks(results))


if __name__ == "__main__":
    main()
