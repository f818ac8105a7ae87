"""Measures the bundled models and their peers on test data, for docs/model-card.md."""

import functools
import tomllib
from operator import getitem
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import v_measure_score

from experiments import scorers, triples
from experiments.datasets import MINILM, SUGARCREPE, Datasets
from experiments.publishing import Results, pivot
from experiments.scorers import Encode
from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.model.parts import load_model
from hmlgsn_fast.storage.folder import BUNDLED_NAMES
from hmlgsn_fast.text.lexicon import Lexicon

TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def candidate(name: str) -> tuple[scorers.Scorer, Encode]:
    if name in BUNDLED_NAMES:
        model = SentenceSimilarity.load(name)
        return model.score, lambda texts: model.encode(texts, normalize=True)
    lexicon = load_model("en-small").lexicon if name == "en-small-mean" else Lexicon.default()
    encode = scorers.transformer(MINILM) if name == "minilm" else scorers.means(lexicon)
    return scorers.cosines(encode), encode


def measure(name: str, datasets: Datasets) -> Results:
    score, encode = candidate(name)
    sets = {"stsb": datasets.stsb.test, "sick": datasets.sick.test, **datasets.general}
    captions = {file: datasets.sugarcrepe[file] for file in SUGARCREPE["test"]}
    return {
        **{key: scorers.correlations(score, pairs) for key, pairs in sets.items()},
        **{split: triples.accuracy(score, split) for split in ("test", "everyday-test")},
        "sugarcrepe": {
            k: float(triples.is_right(score, rows).mean()) for k, rows in captions.items()
        },
        "clinc": _intents(encode, datasets.clinc["train"], datasets.clinc["test"]),
        "hwu64": _intents(encode, datasets.hwu64["train"], datasets.hwu64["test"]),
    }


def _intents(encode: Encode, train: list[list[str]], test: list[list[str]]) -> dict[str, float]:
    (texts, labels), (queries, wanted) = zip(*train, strict=True), zip(*test, strict=True)
    points = encode(queries)
    routed = np.array(labels)[(points @ encode(texts).T).argmax(axis=1)]
    clusters = KMeans(len(set(wanted)), n_init=5, random_state=0).fit_predict(points)
    return {
        "routing": float((routed == wanted).mean()),
        "clustering": float(v_measure_score(wanted, clusters)),
    }


def blocks(results: Results) -> dict[str, str]:
    """The model card's."""
    styles = {"public": ".3f", "model-labelled": ".0%"}
    return {name: _table(results, TABLES[name], TABLES["models"], styles[name]) for name in styles}


def readme_blocks(results: Results) -> dict[str, str]:
    rows = {label: TABLES["public"][label] for label in TABLES["readme"]["rows"]}
    models = {name: TABLES["models"][name] for name in TABLES["readme"]["models"]}
    return {"bundled": _table(results, rows, models, ".3f")}


def _table(results: Results, rows: dict[str, list[str]], models: dict[str, str], style: str) -> str:
    figures = [
        {"row": label, "column": heading, "value": functools.reduce(getitem, keys, results[name])}
        for label, keys in rows.items()
        for name, heading in models.items()
    ]
    return pivot(figures, style)
