"""Measures the bundled models and their peers on test data, for docs/model-card.md."""

from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import v_measure_score

from experiments import scorers, triples
from experiments.datasets import GENERAL, MINILM, SUGARCREPE, Datasets
from experiments.publishing import Results
from experiments.scorers import Encode
from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast._support.markdown import table
from hmlgsn_fast.model.parts import load_model
from hmlgsn_fast.storage.folder import BUNDLED_NAMES
from hmlgsn_fast.text.lexicon import Lexicon

MODELS = {
    "en-small": "`en-small`",
    "en-small-mean": "mean of its vectors",
    "en-first": "`en-first`",
    "wordllama": "WordLlama",
    "minilm": "MiniLM",
}
PUBLIC = {
    "STS Benchmark, Pearson": ("stsb", "pearson"),
    "STS Benchmark, Spearman": ("stsb", "spearman"),
    **{f"… {g}, Pearson": ("stsb", "genres", g, "pearson") for g in ("captions", "forums", "news")},
    "SICK, Pearson": ("sick", "pearson"),
    "SICK, Spearman": ("sick", "spearman"),
    **{f"SemEval {name.replace('/', ' ')}, Pearson": (name, "pearson") for name in GENERAL},
    "SugarCrepe++, replaced relation": ("sugarcrepe", "replace_rel"),
    "… swapped objects": ("sugarcrepe", "swap_obj"),
    "… swapped attributes": ("sugarcrepe", "swap_att"),
    "CLINC150 routing, accuracy": ("clinc", "routing"),
    "CLINC150 clustering, V-measure": ("clinc", "clustering"),
    "HWU64 routing, accuracy": ("hwu64", "routing"),
    "HWU64 clustering, V-measure": ("hwu64", "clustering"),
}
MODEL_LABELLED = {
    "270 triples": ("test", "all"),
    "… a role swap": ("test", "roles"),
    "… a negation": ("test", "negation"),
    "150 everyday triples": ("everyday-test", "all"),
    "… who does what": ("everyday-test", "roles"),
    '… "not"': ("everyday-test", "negation"),
    '… "from A to B"': ("everyday-test", "direction"),
    '… "with" or "without"': ("everyday-test", "with"),
    "… a changed number": ("everyday-test", "numbers"),
}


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
    def cell(model: str, keys: tuple[str, ...], style: str) -> str:
        value: Any = results[model]
        for key in keys:
            value = value[key]
        return format(value, style)

    def block(rows: dict[str, Any], style: str) -> str:
        cells = ([label, *(cell(m, keys, style) for m in MODELS)] for label, keys in rows.items())
        return table(["", *MODELS.values()], cells)

    return {"public": block(PUBLIC, ".3f"), "model-labelled": block(MODEL_LABELLED, ".0%")}
