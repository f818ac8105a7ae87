"""Measures the bundled model and its peers, and writes the table of docs/model-card.md."""

from pathlib import Path
from typing import Any

from experiments import scorers, triples
from experiments.bundled import other_text
from experiments.datasets import Datasets
from experiments.publishing import Results
from hmlgsn_fast._support.markdown import table

MODELS = {
    "bundled": "bundled",
    "own-mean": "mean of its vectors",
    "control": "control, no GRU",
    "wordllama": "WordLlama",
    "minilm": "MiniLM",
}
ROWS = {
    "STS Benchmark test, Pearson": ("stsb", "pearson"),
    "STS Benchmark test, Spearman": ("stsb", "spearman"),
    "… news": ("stsb", "genres", "news", "pearson"),
    "… captions": ("stsb", "genres", "captions", "pearson"),
    "… forums (answers)": ("stsb", "genres", "forums", "pearson"),
    "SICK test, Pearson": ("sick", "pearson"),
    "SICK test, Spearman": ("sick", "spearman"),
    "paraphrase ranked first (model-labelled)": ("triples", "all"),
    "… above a role swap": ("triples", "roles"),
    "… above a negation": ("triples", "negation"),
    "questions, Pearson (model-labelled)": ("questions", "pearson"),
    "tweets, Pearson (model-labelled)": ("tweets", "pearson"),
}


def measure(score: scorers.Scorer, datasets: Datasets, work: Path) -> Results:
    sets = {"stsb": datasets.stsb.test, "sick": datasets.sick.test}
    others = {kind: other_text.labelled_pairs(kind, work) for kind in other_text.SOURCES}
    return {
        **{name: scorers.correlations(score, pairs) for name, pairs in {**sets, **others}.items()},
        "triples": triples.accuracy(score, "test"),
    }


def blocks(results: Results) -> dict[str, str]:
    models = [name for name in MODELS if name in results]

    def cell(model: str, keys: tuple[str, ...]) -> str:
        value: Any = results[model]
        for key in keys:
            value = value[key]
        return f"{value:.0%}" if keys[0] == "triples" else f"{value:.3f}"

    rows = ([label, *(cell(m, keys) for m in models)] for label, keys in ROWS.items() if models)
    return {"bundled": table(["", *(MODELS[name] for name in models)], rows)}
