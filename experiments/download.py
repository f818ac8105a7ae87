"""Get the public data sets from their own git repositories. Those already there are kept."""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from experiments.datasets import ABT_BUY, HWU64, SUGARCREPE


class Source(NamedTuple):
    repository: str
    folder: str
    files: tuple[str, ...]


class DataSet(NamedTuple):
    credit: str
    sources: tuple[Source, ...]
    sha256: str  # of the files, joined in this order: the copies behind the published figures


_SICK = ("SICK_train.txt", "SICK_trial.txt", "SICK_test_annotated.txt")
_STSB = ("sts-train.csv", "sts-dev.csv", "sts-test.csv")
_SEMEVAL = (
    *(f"2012/{name}.train.tsv" for name in ("MSRpar", "SMTeuroparl")),
    *(f"2012/{name}.test.tsv" for name in ("MSRpar", "OnWN", "SMTeuroparl", "SMTnews")),
    *(f"2013/{name}.test.tsv" for name in ("FNWN", "OnWN", "headlines")),
    *("2012/00-readme.train.txt", "2012/00-readme.test.txt", "2013/00-readme.test.txt"),
)
_SUGARCREPE = tuple(f"{name}.json" for names in SUGARCREPE.values() for name in names)
_HWU64 = tuple(f"{split}/{name}" for split in HWU64 for name in ("seq.in", "label"))
_ABT_BUY = tuple(f"{split}.txt" for split in ABT_BUY)
_SNLI = tuple(f"dataset/eSNLI/{a}.{b}" for a in ("s1", "s2", "labels") for b in ("dev", "test"))
_WIKI_NLI = tuple(f"data/{name}/train.tsv" for name in ("base", "edit_other", "edit_premise"))
_NEGATION = tuple(
    f"datasets/wikifactcheck-english/processed/wikifactcheck_english_{n}.tsv" for n in range(5)
)
_FASTTEXT = ("crime-and-punishment.bin", "crime-and-punishment.vec")
_WORD2VEC = ("similarity.bin", "similarity.txt", "similarity.nodims")

DATA_SETS = {
    "sick": DataSet(
        "SICK, by Marelli et al. 2014; CC BY-NC-SA 3.0",
        (Source("brmson/dataset-sts", "data/sts/sick2014", _SICK),),
        "5e923b70b6678cdc4104281fc133d55a8e61c309ca418d352028b5930bf48343",
    ),
    "stsb": DataSet(
        "STS Benchmark, by Cer et al. 2017; scores CC BY-SA 4.0, texts as NOTICE says",
        (Source("zhangzhenhu/Semantic-Texual-Similarity-Toolkits", "data/stsbenchmark", _STSB),),
        "38a06c61c117fbefe21ecd986bc078a260e207713583043cc84990e3d2153253",
    ),
    "semeval": DataSet(
        "SemEval STS, by Agirre et al. 2012 and 2013; each year's readme has the terms",
        (Source("brmson/dataset-sts", "data/sts/semeval-sts", _SEMEVAL),),
        "84d91e8c5eb73dd71b06fc3a3be092d8dfaac576bb0761f03db2fe5eca597847",
    ),
    "clinc": DataSet(
        "CLINC150, by Larson et al. 2019; CC BY 3.0",
        (Source("clinc/oos-eval", "data", ("data_full.json",)),),
        "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
    ),
    "hwu64": DataSet(
        "HWU64, by Liu et al. 2019; check its licence (believed CC BY 4.0)",
        (Source("jianguoz/Few-Shot-Intent-Detection", "Datasets/HWU64", _HWU64),),
        "afa4d31932749d91686b7c083deb0c22cbf4c6d7fd6c11c01207b837e135be37",
    ),
    "abt-buy": DataSet(
        "Abt-Buy, by Köpcke et al. 2010, as split by Mudgal et al. 2018; check its licence",
        (Source("megagonlabs/ditto", "data/er_magellan/Textual/Abt-Buy", _ABT_BUY),),
        "e1534a67ec0a61146775f0a406b262bbfce162333fba822ae080770bf8ef2227",
    ),
    "sugarcrepe": DataSet(
        "SugarCrepe++, by Dumpala et al. 2024; CC BY 4.0",
        (Source("Sri-Harsha/scpp", "data", _SUGARCREPE),),
        "e86a74517d2c15b3694322eff8bb5e973c04fc359f10be50218545ef768b52b4",
    ),
    "corpora/snli": DataSet(
        "SNLI's dev and test pairs, by Bowman et al. 2015; CC BY-SA 4.0",
        (Source("OanaMariaCamburu/e-SNLI", "", _SNLI),),
        "2fe30a98a7312db93f08c5b142f928f3fc48e1fe7dcd83b32ed87203ff905778",
    ),
    "corpora/wiki-nli": DataSet(
        "entailment pairs, by Bowman et al. 2020; text CC BY-SA 3.0",
        (Source("google-research-datasets/Textual-Entailment-New-Protocols", "", _WIKI_NLI),),
        "5596859106f129d05d2d8bea454b651a9aafcdbb0a5c18723b5d38d10f296cef",
    ),
    "corpora/mqr": DataSet(
        "questions and their rewrites, by Chu et al. 2020; CC BY-SA 4.0",
        (Source("ZeweiChu/MQR", "", ("data/dev.tsv", "data/test.tsv")),),
        "45aa647880b0b73f67a9e7766ee20a4111c3411a75d4d68719e5f21efc42fd23",
    ),
    "corpora/paws": DataSet(
        "PAWS-Wiki's dev pairs, by Zhang et al. 2019 (Google LLC); free for any purpose",
        (Source("mizt07/paraphrase-generation", "", ("data/paws/dev.tsv",)),),
        "ea2ac6cfbd1eec4788504576a710856d713e9fa244f108f49755453a40acebdb",
    ),
    "corpora/negation": DataSet(
        "claims and refutations, by Anschütz et al. 2023; CC BY-SA 4.0",
        (Source("dmlls/cannot-dataset", "", _NEGATION),),
        "3cdcf28309b90779d0957a36adf83cb50623cac1decf72bff064f69f97b87206",
    ),
    "corpora/questions": DataSet(
        "questions, by Faruqui and Das 2018; CC BY-SA 4.0",
        (Source("google-research-datasets/query-wellformedness", "", ("train.tsv",)),),
        "d857d11fed665bd6daeaf68bc5bbcf81c0cccfa21d485f4f8be9a169db526b6b",
    ),
    "vectors": DataSet(
        "test data of gensim (LGPL-2.1) and finalfusion (MIT or Apache-2.0)",
        (
            Source("piskvorky/gensim", "gensim/test/test_data", _FASTTEXT),
            Source("finalfusion/finalfusion-rust", "testdata", _WORD2VEC),
        ),
        "ec3a04ca6331f4baeaa6080ce592da51ec389bc7a6aa5962994b9d5409274648",
    ),
}


def git(*arguments: str | Path) -> bytes:
    # A repository that has gone would otherwise ask for a password.
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    done = subprocess.run(["git", *arguments], env=environment, capture_output=True)
    if done.returncode != 0:
        raise OSError(f"git failed: {' '.join(done.stderr.decode(errors='replace').split())}")
    return done.stdout


def fetch(source: Source, base_url: str) -> dict[str, bytes]:
    """Read a source's files without a checkout, which would fetch the whole repository."""
    with tempfile.TemporaryDirectory() as clone:
        url = f"{base_url.rstrip('/')}/{source.repository}"
        git("clone", "--quiet", "--bare", "--depth=1", "--filter=blob:none", "--", url, clone)
        return {
            name: git("--git-dir", clone, "cat-file", "blob", f"HEAD:{Path(source.folder, name)}")
            for name in source.files
        }


def download(data_set: DataSet, folder: Path, base_url: str) -> None:
    """Create `folder` whole, or not at all."""
    files: dict[str, bytes] = {}
    for source in data_set.sources:
        files |= fetch(source, base_url)
    if hashlib.sha256(b"".join(files.values())).hexdigest() != data_set.sha256:
        raise OSError("its files have changed, so they may not give the published figures")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        partial = Path(scratch, folder.name)
        for name, content in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(content)
        partial.rename(folder)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.download", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="gets a folder for each set")
    parser.add_argument("--only", nargs="+", choices=DATA_SETS, default=list(DATA_SETS))
    parser.add_argument("--base-url", default="https://github.com", help="or a mirror's address")
    args = parser.parse_args(argv)
    status = 0
    for name in args.only:
        folder = args.data.expanduser() / name
        try:
            if not (folder.is_dir() and any(folder.iterdir())):
                download(DATA_SETS[name], folder, args.base_url)
        except OSError as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            status = 2
        else:
            print(f"{folder}: {DATA_SETS[name].credit}")
    return status


if __name__ == "__main__":
    sys.exit(main())
