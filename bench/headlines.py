"""The few figures of the README, for its table and its plot."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from experiments.publishing import Results
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH

from . import layers, peers, serving, text
from .tables import best_peer, name_of, rows_of, sentence_rates, speedup
from .workloads import ONE, SMALL


class Headline(NamedTuple):
    work: str
    ratio: float
    peer: str


def headlines(results: Results) -> list[Headline]:
    return [*_paper(results), *_whole_models(results), *_worst(results)]


def _paper(results: Results) -> Iterator[Headline]:
    for layer in (layers.LAYER, layers.ENCODER):
        for row in rows_of(results, layer + layers.FORWARD, layer + layers.BACKWARD):
            if row["row"] == SMALL or (layer, row["row"]) == (layers.ENCODER, ONE):
                ending = layers.BACKWARD * row["table"].endswith(layers.BACKWARD)
                yield Headline(name_of(row) + ending, speedup(row), best_peer(row))


def _whole_models(results: Results) -> Iterator[Headline]:
    rows = rows_of(results, serving.TABLE)
    ways = [(name, name, ONNX_RUNTIME) for name in map(peers.FROZEN.get, ("float32", "int16"))]
    for label, ours, peer in [*ways, ("under `enable`", OURS, TORCH)] if rows else []:
        median = statistics.median(speedup(row, peer, str(ours)) for row in rows)
        yield Headline(f"{len(rows)} whole models, {label}, median", median, peer)


def _worst(results: Results) -> Iterator[Headline]:
    """Of the whole models, of the layers, and in text."""
    frozen = peers.FROZEN["float32"]
    if rows := rows_of(results, serving.TABLE):
        ratio, name = min((speedup(row, ONNX_RUNTIME, frozen), row["row"]) for row in rows)
        yield Headline(f"the worst of them, {frozen}: {name}", ratio, ONNX_RUNTIME)
    if rows := rows_of(results, layers.DROP_IN + layers.FORWARD):
        row = min(rows, key=speedup)
        yield Headline(f"the worst drop-in layer: {row['row']}", speedup(row), best_peer(row))
    for row in rows_of(results, text.TABLE):
        if row["row"] == text.HEADLINE:
            rates = sentence_rates(row)
            ratio = rates[OURS] / rates[text.MODEL2VEC]
            yield Headline("text to vectors with `en-small`", ratio, text.MODEL2VEC)
