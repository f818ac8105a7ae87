"""Does the jobs that have no result yet. Several workers can share one work folder."""

import functools
import json
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import filelock
import torch

from experiments import scorers, teachers
from experiments.captions import captions
from experiments.datasets import MINILM, Datasets, Split
from experiments.publishing import Results, read_json, write
from experiments.reproduce.runs import RUNS, TEACHERS, Run
from hmlgsn_fast.data import Pairs
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.text.vectors import WordVectors, load_vectors
from hmlgsn_fast.training import evaluate, teacher, train
from hmlgsn_fast.training.overlap import without
from hmlgsn_fast.training.recipe import load_recipe
from hmlgsn_fast.training.splits import normalised

logger = logging.getLogger(__name__)

TEXTS_PER_FILE = 5000


class Worker:
    def __init__(self, datasets: Datasets, vectors: Path, work: Path) -> None:
        self.datasets, self.work = datasets, work
        self._vectors_path = vectors

    def jobs(self) -> dict[str, Callable[[], Results]]:
        peers: dict[str, Callable[[], scorers.Encode]] = {
            "wordllama": lambda: scorers.means(Lexicon.default()),
            "word-mean": lambda: scorers.means(Lexicon.from_vectors(self._vectors)),
            "minilm": lambda: scorers.transformer(MINILM),
        }
        jobs: dict[str, Callable[[], Results]] = {
            f"{data}-{peer}.0": functools.partial(self._measure, data, encoder)
            for peer, encoder in peers.items()
            for data in ("sick", "stsb", "msrvid")
        }
        for run in RUNS:
            for seed in range(run.seeds):
                jobs[f"{run.name}.{seed}"] = functools.partial(self._train, run, seed)
            if run.teacher:
                jobs[f"{_teacher_name(run)}.0"] = functools.partial(self._measure_teacher, run)
        return jobs

    def do(self, name: str, job: Callable[[], Results]) -> None:
        path = self.work / f"{name}.json"
        with suppress(filelock.Timeout), self._lock(name).acquire(blocking=False):
            if not path.exists():
                logger.info("%s", name)
                began = time.process_time()
                result = job()
                result["cpu_seconds"] = round(time.process_time() - began)
                write(path, json.dumps(result).encode())
                logger.info("%s: test Pearson %s", name, result["pearson"])

    @functools.cached_property
    def _vectors(self) -> WordVectors:
        return load_vectors(self._vectors_path)

    def _measure(self, data: str, encoder: Callable[[], scorers.Encode]) -> Results:
        return scorers.correlations(scorers.cosines(encoder()), getattr(self.datasets, data).test)

    def _measure_teacher(self, run: Run) -> Results:
        return self._measure(run.data, lambda: scorers.transformer(str(self._teacher(run))))

    def _train(self, run: Run, seed: int) -> Results:
        split: Split = getattr(self.datasets, run.data)
        recipe, semeval = load_recipe(run.recipe, run.settings), self.datasets.semeval_2013
        pretrain = Pairs(without(semeval, [*split.dev, *split.test]), semeval.score_range)
        out = self.work / f"{run.name}.{seed}"
        parts = train(
            split.train,
            split.dev,
            recipe=run.recipe,
            settings=run.settings,
            vectors=None if run.default_vectors else self._vectors,
            pretrain=[pretrain] if recipe.training.pretrain_epochs else [],
            teacher=functools.partial(self._teacher_vectors, run) if run.teacher else None,
            unlabelled=captions(self.datasets) if run.captions else None,
            seed=seed,
            out=out,
            resume=True,
            progress=True,
        )
        shutil.rmtree(out)  # each model holds its own copy of the word vectors
        test = evaluate(parts, split.test)
        return {
            **{key: test[key] for key in ("pearson", "spearman", "mse", "seen_in_training")},
            "interval": test["intervals"]["pearson"],
            "genres": {name: {"pearson": g["pearson"]} for name, g in test["genres"].items()},
            "dev": parts.history["dev"]["pearson"],
            "best_epoch": parts.history["best_epoch"],
            "pairs": parts.history["pairs"],
        }

    def _teacher(self, run: Run) -> Path:
        """The teacher that `hmlgsn train` would make, made once for all the runs that share it."""
        folder = self.work / _teacher_name(run)
        with self._lock(folder.name):
            if not folder.exists():
                pairs = normalised([getattr(self.datasets, run.data).train])
                settings, cpu = load_recipe(run.recipe, run.settings).teacher, torch.device("cpu")
                model = teacher.fine_tuned(TEACHERS[run.teacher], pairs, settings, cpu)
                model.save(str(partial := folder.with_suffix(".partial")))
                partial.rename(folder)
        return folder

    def _teacher_vectors(self, run: Run, texts: Sequence[str]) -> torch.Tensor:
        """In parts, so that runs with and without captions share the first ones."""
        folder = self._teacher(run)
        parts = (texts[at : at + TEXTS_PER_FILE] for at in range(0, len(texts), TEXTS_PER_FILE))
        vectors = functools.partial(
            teachers.vectors, work=folder, stored=torch.float32, exact=False
        )
        with self._lock(folder.name):
            return torch.cat([vectors(str(folder), part) for part in parts])

    def _lock(self, name: str) -> filelock.BaseFileLock:
        """The system frees the lock when its holder dies, so a kill leaves nothing to clean up."""
        return filelock.FileLock(self.work / f".{name}.lock")


def _teacher_name(run: Run) -> str:
    return f"{run.data}-teacher-{run.teacher}"


def finished(work: Path) -> Results:
    return {path.stem: read_json(path) for path in work.glob("*.json")}
