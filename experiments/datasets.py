"""The public data sets, in the folder that `make data` fills."""

import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hmlgsn_fast.data import Pair, Pairs, load_pairs, open_column
from hmlgsn_fast.training.overlap import without

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"

# SemEval's test sets that STS Benchmark did not draw on.
GENERAL = ("2012/OnWN", "2012/SMTeuroparl", "2012/SMTnews", "2013/FNWN", "2013/OnWN")
HWU64 = ("train", "train_5", "train_10", "valid", "test")
ABT_BUY = ("train", "valid", "test")
SUGARCREPE = {
    "dev": ("replace_obj", "replace_att"),
    "test": ("replace_rel", "swap_obj", "swap_att"),
}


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
            with open_column(self.folder / f"stsb/sts-{name}.csv", "year", header=False) as column:
                for pair, year in zip(pairs, column.texts, strict=True):
                    if pair.source == "MSRvid":
                        years[year].append(pair)
        dev = years["2012train"][::10]
        parts = (without(years["2012train"], dev), dev, years["2012test"])
        return Split(*(Pairs(part, (0, 5), "MSRvid") for part in parts))

    @functools.cached_property
    def semeval_2013(self) -> Pairs:
        files = sorted(self.folder.glob("semeval/2013/*.tsv"))
        pairs = [pair for path in files for pair in load_pairs(path, score_range=(0, 5))]
        return Pairs(pairs, (0, 5), "SemEval-2013")

    @functools.cached_property
    def general(self) -> dict[str, Pairs]:
        paths = {name: self.folder / f"semeval/{name}.test.tsv" for name in GENERAL}
        return {name: load_pairs(path, score_range=(0, 5)) for name, path in paths.items()}

    @functools.cached_property
    def clinc(self) -> dict[str, list[list[str]]]:
        """Rows of a request and its intent: "train", "val" and "test", and each after "oos_"."""
        return dict(json.loads((self.folder / "clinc/data_full.json").read_bytes()))

    @functools.cached_property
    def hwu64(self) -> dict[str, list[list[str]]]:
        """Rows as CLINC150's, by the folder's name."""

        def lines(split: str, name: str) -> list[str]:
            return (self.folder / "hwu64" / split / name).read_text("utf-8").splitlines()

        return {
            split: list(map(list, zip(lines(split, "seq.in"), lines(split, "label"), strict=True)))
            for split in HWU64
        }

    def abt_buy(self, split: str) -> list[tuple[str, str, bool]]:
        """A product's name in each shop, and whether they are one product."""
        lines = (self.folder / f"abt-buy/{split}.txt").read_text("utf-8").splitlines()
        rows = (re.sub("COL name VAL | COL description [^\t]*", "", line) for line in lines)
        return [(abt, buy, label == "1") for abt, buy, label in (row.split("\t") for row in rows)]

    @functools.cached_property
    def sugarcrepe(self) -> dict[str, list[tuple[str, str, str]]]:
        """By file: a caption, a paraphrase, and a near copy that differs."""
        names = (name for names in SUGARCREPE.values() for name in names)
        files = {n: json.loads((self.folder / f"sugarcrepe/{n}.json").read_bytes()) for n in names}
        return {
            name: [(row["caption"], row["caption2"], row["negative_caption"]) for row in rows]
            for name, rows in files.items()
        }
