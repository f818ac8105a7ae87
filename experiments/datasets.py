"""The public data sets, in a folder with `sick/`, `stsb/` and `semeval/2013/`."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hmlgsn_fast.data import Pair, Pairs, load_pairs
from hmlgsn_fast.training.overlap import without

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class Split(NamedTuple):
    train: Pairs
    dev: Pairs
    test: Pairs


@dataclass
class Datasets:
    folder: Path

    @functools.cached_property
    def sick(self) -> Split:
        names = ("train", "trial", "test_annotated")
        return Split(*(load_pairs(self.folder / f"sick/SICK_{name}.txt") for name in names))

    @functools.cached_property
    def stsb(self) -> Split:
        return Split(*(load_pairs(self.folder / f"stsb/sts-{name}.csv") for name in Split._fields))

    @functools.cached_property
    def msrvid(self) -> Split:
        """SemEval-2012's split, from STS Benchmark's year field. A tenth of train is dev."""
        years: dict[str, list[Pair]] = {"2012train": [], "2012test": []}
        for name, pairs in self.stsb._asdict().items():
            lines = (self.folder / f"stsb/sts-{name}.csv").read_bytes().splitlines()
            for line, pair in zip(lines, pairs, strict=True):
                _, source, year = line.decode().split("\t")[:3]
                if source == "MSRvid":
                    years[year].append(pair)
        dev = years["2012train"][::10]
        parts = (without(years["2012train"], dev), dev, years["2012test"])
        return Split(*(Pairs(part, (0, 5), "MSRvid") for part in parts))

    @functools.cached_property
    def semeval_2013(self) -> Pairs:
        files = sorted(self.folder.glob("semeval/2013/*.tsv"))
        pairs = [pair for path in files for pair in load_pairs(path, score_range=(0, 5))]
        return Pairs(pairs, (0, 5), "SemEval-2013")
