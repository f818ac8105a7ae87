"""What the bundled model learns from, each piece made once and kept in the work folder."""

import functools
import json
import logging
import random
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.torch
import torch
from torch import Tensor

from experiments.bundled import corpus
from experiments.bundled.contrasts import Generator, Triple
from experiments.datasets import Datasets
from experiments.publishing import write
from experiments.teachers import fine_tuned
from hmlgsn_fast.data import Pair
from hmlgsn_fast.training import teacher
from hmlgsn_fast.training.augment import splices
from hmlgsn_fast.training.losses import nearest
from hmlgsn_fast.training.overlap import sentence_key
from hmlgsn_fast.training.splits import normalised, sentences

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

logger = logging.getLogger(__name__)

SPLICES = 24_000
GENERATED = 10_000
TRIPLES = 150_000
NEIGHBOURS = 32


class TrainingData:
    def __init__(self, datasets: Datasets, work: Path) -> None:
        self.datasets = datasets
        self.work = work
        work.mkdir(parents=True, exist_ok=True)

    @functools.cached_property
    def held_out(self) -> set[str]:
        """Every sentence of SICK, and of STS Benchmark's dev and test files."""
        files = (*self.datasets.sick, self.datasets.stsb.dev, self.datasets.stsb.test)
        return {sentence_key(text) for text in sentences(*files)}

    @functools.cached_property
    def pairs(self) -> list[Pair]:
        """STS Benchmark's training pairs, less those that have a held-out sentence."""
        pairs = normalised([self.datasets.stsb.train])
        return [pair for pair in pairs if self._allowed(pair.left, pair.right)]

    @functools.cached_property
    def sources(self) -> dict[str, Callable[[], list[str]]]:
        def sampled(read: Callable[[], Iterable[str]], count: int) -> Callable[[], list[str]]:
            return lambda: corpus.sample(read(), count, self.held_out)

        stsb = sentences(self.pairs)
        return {
            "stsb": lambda: stsb,
            "splices": sampled(lambda: splices(stsb, 2 * SPLICES, random.Random(0)), SPLICES),
            **{name: sampled(*source) for name, source in corpus.SOURCES.items()},
            "generated": sampled(lambda: (t.same for t in self.triples()[:GENERATED]), GENERATED),
        }

    def texts(self, source: str) -> list[str]:
        path = self.work / f"{source}.json"
        if not path.exists():
            write(path, json.dumps(self.sources[source]()).encode())
        texts: list[str] = json.loads(path.read_bytes())
        return texts

    def vectors(self, source: str) -> Tensor:
        """The teacher's vector for each of `texts(source)`."""
        path = self.work / f"{source}.safetensors"
        if not path.exists():
            texts = self.texts(source)
            logger.info("the teacher is encoding %d sentences of %s", len(texts), source)
            vectors = teacher.embed(self._teacher, texts).half()
            write(path, safetensors.torch.save({"vectors": vectors}))
        return safetensors.torch.load_file(path)["vectors"].float()

    def corpus(self) -> tuple[list[str], Tensor]:
        """Every source's sentences, and the teacher's vectors."""
        texts = [text for source in self.sources for text in self.texts(source)]
        return texts, torch.cat([self.vectors(source) for source in self.sources])

    def nearest(self) -> Tensor:
        """For each sentence of the corpus, the teacher's nearest others, nearest first."""
        path = self.work / "nearest.safetensors"
        if not path.exists():
            write(path, safetensors.torch.save({"rows": nearest(self.corpus()[1], NEIGHBOURS)}))
        return safetensors.torch.load_file(path)["rows"]

    def triples(self) -> list[Triple]:
        path = self.work / "triples.json"
        if not path.exists():
            sources = ("stsb", "splices", "masc", "wordnet-examples", "framenet", "reviews")
            real = [text for name in sources for text in self.texts(name) if len(text) < 90]
            triples = [t for t in Generator(real).triples(TRIPLES) if self._allowed(*t.sentences)]
            write(path, json.dumps(triples).encode())
        return [Triple(*texts) for texts in json.loads(path.read_bytes())]

    @functools.cached_property
    def _teacher(self) -> "SentenceTransformer":
        """MiniLM fine-tuned on the pairs, with int8 matrix products for speed."""
        folder = fine_tuned(self.work / "teacher", self.pairs, epochs=1, learning_rate=1e-4)
        with warnings.catch_warnings(action="ignore"):  # torch.ao announces its move to torchao
            layers = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
            model = torch.ao.quantization.quantize_dynamic(teacher.load(str(folder)), layers)
        return model

    def _allowed(self, *texts: str) -> bool:
        return self.held_out.isdisjoint(map(sentence_key, texts))
