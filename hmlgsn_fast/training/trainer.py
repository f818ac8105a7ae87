"""A whole run: choose the recipe, prepare the pairs, train each stage, calibrate and save."""

import logging
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast import __version__
from hmlgsn_fast._support.devices import resolve_device
from hmlgsn_fast._support.files import StrPath, as_path
from hmlgsn_fast.data import Pair, Pairs
from hmlgsn_fast.inference.calibration import Calibration
from hmlgsn_fast.inference.model import ModelParts, load_model, save_model
from hmlgsn_fast.storage.folder import check_destination
from hmlgsn_fast.text.vectors import WordVectors
from hmlgsn_fast.training import distributed, initialize, overlap
from hmlgsn_fast.training import teacher as teaching
from hmlgsn_fast.training.augment import splices
from hmlgsn_fast.training.checkpoint import Checkpoints, State
from hmlgsn_fast.training.evaluation import Predictions
from hmlgsn_fast.training.loop import Loop
from hmlgsn_fast.training.losses import Loss, PairLoss, TeacherLoss
from hmlgsn_fast.training.recipe import Recipe, load_recipe
from hmlgsn_fast.training.seeding import global_seed
from hmlgsn_fast.training.splits import Splits, make_splits, sentences, synonym_copies
from hmlgsn_fast.training.student import Examples, Student

logger = logging.getLogger(__name__)

# A sentence-transformers model by name or folder, or a function from texts to unit vectors.
Teacher = str | Callable[[Sequence[str]], Tensor]

# With fewer dev pairs than this, the training pairs join them to fit the calibration.
MIN_CALIBRATION_PAIRS = 200
LOW_COVERAGE = 0.8
SATURATED = 1e-3


def train(
    pairs: Pairs | Sequence[Pairs],
    dev: Pairs | None = None,
    *,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    start: ModelParts | None = None,
    vectors: WordVectors | None = None,
    pretrain: Sequence[Pairs] = (),
    teacher: Teacher | None = None,
    seed: int = 0,
    out: StrPath | None = None,
    resume: bool = False,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> ModelParts:
    """Train a model, save it in `out` if that is given, and return it on the CPU.

    `start` is not changed, and neither is torch's random state.
    """
    if recipe is None:
        recipe = "distilled" if teacher else "fine-tune" if vectors is None else "tuned"
    chosen = load_recipe(recipe, settings)
    _check_arguments(chosen, start, vectors, pretrain, teacher, seed)
    folder = None if out is None else as_path(out)
    if folder is not None:
        check_destination(folder)
    elif resume:
        raise ValueError("resuming needs the folder that the run was saving in (out)")
    if start is None and chosen.network is None:
        start = load_model()
    if start is not None and out is not None:
        start.to_stored()  # a network that cannot be saved is refused before it is trained
    splits = make_splits([pairs] if isinstance(pairs, Pairs) else pairs, dev, pretrain, seed)

    where = resolve_device(device)
    with distributed.process_group(where) as group, _default_modes(where):
        checkpoints = Checkpoints(folder, group, resume=resume)
        cased = checkpoints.saved_identity.get("cased", True)
        if start is None:
            parts = initialize.new_model(chosen, vectors, seed, cased=cased)
        else:
            parts = initialize.trainable_copy(start)
        checkpoints.identity = {
            "recipe": asdict(replace(chosen, name="")),
            "seed": seed,
            "pairs": splits.digest(),
            "starting weights or vectors": initialize.digest(parts),
            "teacher": teacher if isinstance(teacher, str) else None,
            "cased": cased,
        }
        run = _Run(chosen, splits, seed, group, checkpoints, progress)
        parts = run.fit(parts, teacher, is_continued=start is not None)
        if start is not None:
            parts = _better_of(parts, start, splits)
        if folder is not None and group.is_main:
            save_model(parts, folder)
            checkpoints.remove()
            logger.info("saved the model in %s", folder)
    return parts


@contextmanager
def _default_modes(device: torch.device) -> Iterator[None]:
    """Sets aside the caller's `inference_mode`, `no_grad` and `autocast`."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        yield


@dataclass
class _Run:
    recipe: Recipe
    splits: Splits
    seed: int
    group: distributed.ProcessGroup
    checkpoints: Checkpoints
    show_bar: bool

    def fit(self, parts: ModelParts, teacher: Teacher | None, is_continued: bool) -> ModelParts:
        recipe, splits, settings = self.recipe, self.splits, self.recipe.training
        pairs = splits.train + synonym_copies(splits.train, settings.synonyms, self.seed)
        texts = sentences(pairs)
        if teacher is not None:
            # The same splices for every seed, so that a caller can cache the teacher's work.
            texts += splices(texts, recipe.teacher.splices * len(texts), random.Random(0))
        student = Student(
            parts.network,
            parts.lexicon,
            texts + sentences(splits.dev, splits.pretrain),
            tune_vectors=recipe.vectors.tune,
            device=self.group.device,
        )
        examples, dev = student.examples(pairs), student.examples(splits.dev)
        _report_coverage(student)
        _warn_if_saturated(student, dev, "before training")
        if settings.rescale:
            student.rescale(examples)

        if splits.pretrain:
            loss: Loss = PairLoss(student, student.examples(splits.pretrain))
            self._stage("pretraining", loss, dev, settings.pretrain_epochs, is_continued)
        elif settings.pretrain_epochs:
            warnings.warn(
                "training without the recipe's pre-training, which needs its own pairs "
                "(--pretrain); the papers use SemEval-2013",
                stacklevel=3,
            )
        if settings.freeze_recurrent and parts.network.rnn is not None:
            if is_continued or splits.pretrain:
                parts.network.rnn.requires_grad_(False)
            else:
                warnings.warn(
                    "the recurrent weights are trained, not frozen, since they begin at random; "
                    "to freeze them, give --pretrain or --start",
                    stacklevel=3,
                )

        if teacher is None:
            loss = PairLoss(student, examples)
        else:
            loss = TeacherLoss(
                student, examples, self._teacher_vectors(teacher, texts), recipe.teacher
            )
        best_epoch = self._stage("training", loss, dev, settings.epochs, is_continued)
        if not settings.calibrate:
            _warn_if_saturated(student, dev, "after training")

        network = parts.network.cpu().requires_grad_().eval()
        trained = ModelParts(network, student.tuned_lexicon(), score_range=splits.score_range)
        if settings.calibrate:
            is_enough = len(splits.dev) >= MIN_CALIBRATION_PAIRS
            trained = calibrated(trained, splits.dev if is_enough else splits.dev + splits.train)
        trained.history = {
            "version": __version__,
            "recipe": asdict(recipe),
            "seed": self.seed,
            "teacher": teacher if isinstance(teacher, str) else None,
            "pairs": {
                "train": len(splits.train),
                "synonyms": len(pairs) - len(splits.train),
                "pretrain": len(splits.pretrain),
            },
            "best_epoch": best_epoch,
            "dev": _dev_figures(trained, splits),
            overlap.HISTORY_KEY: overlap.with_hashes(splits.train + splits.pretrain, parts.history),
        }
        return trained

    def _stage(
        self, name: str, loss: Loss, dev: Examples, epochs: int, may_keep_start: bool
    ) -> int:
        loop = Loop(loss, dev, self.recipe, seed=self.seed, group=self.group)
        best_epoch = loop.run(
            epochs,
            self.checkpoints,
            stage=name,
            may_keep_start=may_keep_start,
            show_bar=self.show_bar,
        ).best_epoch
        logger.info("%s: keeping epoch %d, the best on dev", name, best_epoch)
        return best_epoch

    def _teacher_vectors(self, teacher: Teacher, texts: list[str]) -> Tensor:
        if state := self.checkpoints.load("teacher"):
            return state.tensors["vectors"]
        if callable(teacher):
            return teacher(texts)
        settings, device = self.recipe.teacher, self.group.device
        with global_seed(device, self.seed):
            model = teaching.load(teacher, str(device))
            teaching.fine_tune(model, self.splits.train, settings.epochs, settings.learning_rate)
        logger.info("the teacher is encoding %d sentences", len(texts))
        vectors = teaching.embed(model, texts)
        self.checkpoints.save("teacher", State({"vectors": vectors}, {}))
        return vectors


def calibrated(parts: ModelParts, pairs: Sequence[Pair]) -> ModelParts:
    """The model with a calibration fitted to pairs whose labels run from 0 to 1."""
    predictions = Predictions.of(parts, Pairs(pairs, (0, 1)))
    try:
        return replace(
            parts, calibration=Calibration.fit(predictions.distances, predictions.labels)
        )
    except ValueError as error:
        warnings.warn(f"the model is left uncalibrated: {error}", stacklevel=2)
        return parts


def _check_arguments(
    recipe: Recipe,
    start: ModelParts | None,
    vectors: WordVectors | None,
    pretrain: Sequence[Pairs],
    teacher: Teacher | None,
    seed: int,
) -> None:
    name = f"the recipe {recipe.name}"
    if not isinstance(seed, int) or seed < 0:
        raise ValueError(f"seed is {seed!r}, but must be a whole number of 0 or more")
    if vectors is not None and (start is not None or recipe.network is None):
        raise ValueError(
            "a saved model keeps its own word vectors; to use others, train a new model "
            "with a recipe such as tuned, and no --start"
        )
    if recipe.teacher.weight and teacher is None:
        raise ValueError(
            f"{name} needs a teacher, such as --teacher sentence-transformers/all-MiniLM-L6-v2"
        )
    if teacher is not None and not recipe.teacher.weight:
        raise ValueError(
            f"{name} uses no teacher; take the recipe distilled, or set teacher.weight"
        )
    if pretrain and not recipe.training.pretrain_epochs:
        raise ValueError(
            f"{name} has no pre-training; set training.pretrain_epochs to use those pairs"
        )


def _dev_figures(parts: ModelParts, splits: Splits) -> dict[str, Any]:
    figures = Predictions.of(parts, Pairs(splits.dev, (0, 1))).figures()
    low, high = splits.score_range
    return figures | {"mse": figures["mse"] * (high - low) ** 2}


def _better_of(trained: ModelParts, start: ModelParts, splits: Splits) -> ModelParts:
    """Compares the finished models, since rounding tuned vectors and calibrating both move r."""
    unchanged = replace(
        initialize.trainable_copy(start),
        calibration=start.calibration,
        score_range=splits.score_range,
    )
    unchanged.network.cpu().eval()
    before = _dev_figures(unchanged, splits)
    if before["pearson"] is None or (trained.history["dev"]["pearson"] or -2) >= before["pearson"]:
        return trained
    warnings.warn(
        f"training did not beat the starting model's dev Pearson of {before['pearson']:.4f}, "
        "so that model is returned unchanged",
        stacklevel=3,
    )
    return replace(unchanged, history={**start.history, "dev": before})


def _report_coverage(student: Student) -> None:
    coverage = student.coverage()
    logger.info("vocabulary coverage: the vectors know %.1f%% of the words", 100 * coverage)
    if coverage < LOW_COVERAGE:
        warnings.warn(
            f"the word vectors know only {coverage:.0%} of the words; "
            "check that they are for this language, and that stemming suits them",
            stacklevel=4,
        )


def _warn_if_saturated(student: Student, dev: Examples, when: str) -> None:
    scores = student.network.similarity(student.distances(dev))
    for stuck, end, advice in (
        (scores < SATURATED, 0, "lower network.scale, vectors.mean_norm or initial.weight_std"),
        (scores > 1 - SATURATED, 1, "raise network.scale or vectors.mean_norm"),
    ):
        if (share := float(stuck.float().mean())) > 0.75:
            warnings.warn(
                f"scores saturate {when}: {share:.0%} of dev pairs score almost {end}; {advice}",
                stacklevel=4,
            )
