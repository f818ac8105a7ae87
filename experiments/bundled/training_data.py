"""What `en-small` learns from. The slow pieces are made once, and kept in the work folder."""

import functools
import random
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from experiments import teachers
from experiments import triples as written
from experiments.bundled import corpora
from experiments.bundled.contrasts import Generator, Triple
from experiments.datasets import MINILM, Datasets
from hmlgsn_fast.data import Pair
from hmlgsn_fast.training.overlap import sentence_key
from hmlgsn_fast.training.splits import normalised, sentences

# How many sentences of each the teacher reads, beside those of the labelled pairs.
TAUGHT = {"snli": 11_000, "wiki-nli": 11_000, "mqr": 6000, "questions": 8000, "generated": 8000}
WORDS_PER_SENTENCE = range(3, 25)
TRIPLES = 250_000
# Their terms bar commercial use, or may.
BARRED_SOURCES = ("MSRpar", "MSRvid")


class TrainingData:
    def __init__(self, datasets: Datasets, work: Path) -> None:
        self.datasets, self.work = datasets, work

    @functools.cached_property
    def held_out(self) -> set[str]:
        """Every sentence that the model is judged on, and those of the barred sources."""
        sets = self.datasets
        barred = [pair for pair in sets.stsb.train if pair.source in BARRED_SOURCES]
        pairs = (*sets.sick, sets.stsb.dev, sets.stsb.test, *sets.general.values(), barred)
        groups: list[Iterable[str]] = [
            sentences(*pairs),
            (text for rows in sets.clinc.values() for text, _ in rows),
            (text for rows in sets.sugarcrepe.values() for row in rows for text in row),
            (text for name in written.SETS for row in written.read(name) for text in row[1:]),
        ]
        return {sentence_key(text) for group in groups for text in group}

    @functools.cached_property
    def pairs(self) -> list[Pair]:
        """STS Benchmark's training pairs that have no held-out sentence, labelled from 0 to 1."""
        pairs = normalised([self.datasets.stsb.train])
        return [pair for pair in pairs if self._allowed(pair.left, pair.right)]

    @functools.cached_property
    def rows(self) -> dict[str, list[corpora.Row]]:
        found = corpora.read(self.datasets.folder / "corpora")
        return {name: [r for r in rows if self._allowed(*r[:2])] for name, rows in found.items()}

    def related(self, *relations: str) -> list[corpora.Row]:
        rows = (row for rows in self.rows.values() for row in rows if row.relation in relations)
        return [row for row in rows if _is_usual(row.left) and _is_usual(row.right)]

    @functools.cached_property
    def triples(self) -> list[Triple]:
        real = sorted({text for rows in self.rows.values() for row in rows for text in row[:2]})
        made = Generator(real + sentences(self.pairs)).triples(TRIPLES)
        return [triple for triple in made if self._allowed(*triple.sentences)]

    def texts(self, source: str) -> list[str]:
        """A seeded sample, which keeps the two sentences of a pair together."""
        if source == "stsb":
            return sentences(self.pairs)
        rng = random.Random(0)
        rows = [t[1:3] for t in self.triples] if source == "generated" else self.rows[source]
        texts = (text for row in rng.sample(rows, len(rows)) for text in row[:2])
        return list(dict.fromkeys(filter(_is_usual, texts)))[: TAUGHT[source]]

    @functools.cached_property
    def taught(self) -> tuple[list[str], Tensor]:
        """The sentences that the teacher reads, and its unit vectors."""
        by_source = [self.texts(source) for source in ("stsb", *TAUGHT)]
        texts = [text for texts in by_source for text in texts]
        vectors = [teachers.vectors(MINILM, each, self.work, torch.half) for each in by_source]
        return texts, torch.cat(vectors)

    def _allowed(self, *texts: str) -> bool:
        return self.held_out.isdisjoint(map(sentence_key, texts))


def _is_usual(text: str) -> bool:
    return len(text.split()) in WORDS_PER_SENTENCE
