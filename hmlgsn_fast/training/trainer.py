"""A whole run: choose the recipe, prepare the examples, train each stage, calibrate and save."""

import logging
import random
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hmlgsn_fast import __version__
from hmlgsn_fast._support.devices import resolve_device
from hmlgsn_fast._support.files import StrPath, as_path
from hmlgsn_fast.data import Classes, Pair, Pairs
from hmlgsn_fast.inference.calibration import Calibration
from hmlgsn_fast.migrations.training_states import OldRun
from hmlgsn_fast.model.parts import ModelParts, find_bundled, load_model, save_model
from hmlgsn_fast.storage.folder import check_destination, holds_model
from hmlgsn_fast.text.vectors import WordVectors
from hmlgsn_fast.training import distributed, initialize, matches, overlap
from hmlgsn_fast.training import teacher as teaching
from hmlgsn_fast.training import unlabelled as unlabelled_texts
from hmlgsn_fast.training.augment import splices
from hmlgsn_fast.training.checkpoint import Checkpoints, State
from hmlgsn_fast.training.evaluation import Predictions
from hmlgsn_fast.training.loop import Loop
from hmlgsn_fast.training.losses import Loss, PairLoss, RankingLoss, TeacherLoss
from hmlgsn_fast.training.matches import Matches
from hmlgsn_fast.training.recipe import Recipe, load_recipe
from hmlgsn_fast.training.routing import fit_router
from hmlgsn_fast.training.splits import (
    Splits,
    calibration_pairs,
    make_splits,
    sentences,
    synonym_copies,
)
from hmlgsn_fast.training.student import Examples, Student
from hmlgsn_fast.training.validation import (
    MIN_FOR_COUNTING,
    NAMES,
    RetrievalValidation,
    Validation,
    describe,
    is_too_coarse,
)

logger = logging.getLogger(__name__)

# A sentence-transformers model by name or folder, or a function from texts to unit vectors.
Teacher = str | Callable[[Sequence[str]], Tensor]

START_DIGEST = "starting weights or vectors"  # its key in the identity of a run
LOW_COVERAGE = 0.8
SATURATED = 1e-3


def train(
    pairs: Pairs | Classes | Sequence[Pairs] | Sequence[Classes],
    dev: Pairs | Classes | None = None,
    *,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    start: ModelParts | None = None,
    vectors: WordVectors | None = None,
    pretrain: Sequence[Pairs] = (),
    teacher: Teacher | None = None,
    unlabelled: StrPath | Iterable[str] | None = None,
    seed: int = 0,
    out: StrPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> ModelParts:
    """Train a model, save it in `out` if that is given, and return it on the CPU.

    `start` is not changed, and neither is torch's random state.
    """
    files: Sequence[Any] = [pairs] if isinstance(pairs, Pairs | Classes) else pairs
    has_classes = any(isinstance(file, Classes) for file in files)
    if has_classes and (teacher or pretrain):
        raise ValueError("a teacher and pre-training need labelled pairs, not classes")
    if unlabelled is not None and teacher is None:
        raise ValueError("unlabelled texts need a teacher to explain them; give --teacher")
    extra = [] if unlabelled is None else unlabelled_texts.read(unlabelled)
    folder = None if out is None else as_path(out)
    if folder is not None:
        check_destination(folder)
    elif resume:
        raise ValueError("resuming needs the folder that the run was saving in (out)")

    where = resolve_device(device)
    with (
        distributed.process_group(where) as group,
        # The caller's `inference_mode`, `no_grad` and `autocast` are set aside.
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(where.type, enabled=False),
    ):
        checkpoints = Checkpoints(folder, group, resume=resume, overwrite=overwrite)
        is_taken = folder is not None and group.is_main and holds_model(folder)
        if group.any(is_taken) and not (overwrite or resume):
            raise FileExistsError(
                f"{out} already holds a model; choose another folder, or replace it with "
                "--overwrite (overwrite=True in Python)"
            )
        old_run = OldRun.of(checkpoints.saved_identity)
        is_ranked = has_classes or (
            not (teacher or pretrain) and old_run.ranks_matches and matches.all_match(files)
        )
        if recipe is None:
            continued = "ranking" if is_ranked else "fine-tune"
            recipe = "distilled" if teacher else continued if vectors is None else "tuned"
        chosen = load_recipe(recipe, {**old_run.settings, **(settings or {})})
        _check_arguments(chosen, start, vectors, pretrain, teacher, seed)
        if start is not None or chosen.network is None:
            start = _starting_model(start, checkpoints)
        if start is not None and out is not None:
            start.to_stored()  # a network that cannot be saved is refused before it is trained
        splits: Splits | Matches
        if is_ranked:
            prepare: Callable[..., Matches] = (
                matches.of_classes if has_classes else matches.of_pairs
            )
            splits = prepare(files, dev, seed=seed)
        else:
            assert not isinstance(dev, Classes)
            splits = old_run.adapted_splits(make_splits(files, dev, pretrain, seed))
            extra = unlabelled_texts.unseen(extra, splits.train, splits.dev)

        if start is None:
            parts = initialize.new_model(chosen, vectors, seed)
        else:
            logger.info("base model: %s; terms: %s", *start.origin)
            parts = initialize.trainable_copy(start)
        parts.lexicon = old_run.adapted_lexicon(parts.lexicon)
        checkpoints.identity = {
            "recipe": asdict(replace(chosen, name="")),
            "seed": seed,
            "pairs": splits.digest(),
            START_DIGEST: initialize.digest(parts),
            "teacher": teacher if isinstance(teacher, str) else None,
            "unlabelled texts": unlabelled_texts.digest(extra),
            **old_run.identity,
        }
        run = _Run(chosen, splits.validation, start, teacher, seed, group, checkpoints, progress)
        if isinstance(splits, Matches):
            parts = run.fit_matches(parts, splits)
        else:
            parts = run.fit_pairs(parts, splits, extra)
        if start is not None:
            parts = replace(_better_of(parts, start, run.validation), precision=start.precision)
        if has_classes:
            assert isinstance(splits, Matches)
            assert isinstance(splits.validation, RetrievalValidation)
            parts.router = fit_router(parts, splits.validation, splits.labels, refit=dev is None)
        elif start is not None and start.router and not parts.router:
            warnings.warn(
                "training on pairs has moved the vectors, so the model can no longer predict; "
                "train it on the classes again",
                stacklevel=2,
            )
        if folder is not None and group.is_main:
            save_model(parts, folder)
            checkpoints.remove()
            logger.info("saved the model in %s", folder)
    return parts


@dataclass
class _Run:
    recipe: Recipe
    validation: Validation
    start: ModelParts | None
    teacher: Teacher | None
    seed: int
    group: distributed.ProcessGroup
    checkpoints: Checkpoints
    show_bar: bool

    def fit_pairs(self, parts: ModelParts, splits: Splits, unlabelled: list[str]) -> ModelParts:
        recipe, settings, teacher = self.recipe, self.recipe.training, self.teacher
        pairs = splits.train + synonym_copies(splits.train, settings.synonyms, self.seed)
        texts = sentences(pairs)
        if teacher is not None:
            # The same splices for every seed, so that a caller can cache the teacher's work.
            texts += splices(texts, recipe.teacher.splices * len(texts), random.Random(0))
            texts = list(dict.fromkeys(texts + unlabelled))
        student = self._student(parts, texts + sentences(splits.dev, splits.pretrain))
        examples, dev = student.examples(pairs), student.examples(splits.dev)
        _warn_if_saturated(student, dev, "before training")
        if settings.rescale:
            student.rescale(examples)

        loss: Loss
        if splits.pretrain:
            loss = PairLoss(student, student.examples(splits.pretrain))
            self._stage("pretraining", loss, settings.pretrain_epochs)
        self._freeze(student, is_pretrained=bool(splits.pretrain))
        if teacher is None:
            loss = PairLoss(student, examples)
        else:
            teacher_vectors = self._teacher_vectors(teacher, splits.train, texts)
            anchors = student.indices(unlabelled)
            loss = TeacherLoss(student, examples, teacher_vectors, recipe.teacher, anchors)
        best_epoch = self._stage("training", loss, settings.epochs)

        calibrates = settings.calibrate and splits.suits_calibration
        if not calibrates:
            _warn_if_saturated(student, dev, "after training")
        trained = self._finished(student, splits.score_range)
        if calibrates:
            fitted_to = calibration_pairs(splits.train, splits.dev)
            trained = calibrated(replace(trained, calibration=None), fitted_to)
        counts = {
            "train": len(splits.train),
            "synonyms": len(pairs) - len(splits.train),
            "pretrain": len(splits.pretrain),
            "unlabelled": len(unlabelled),
        }
        seen = splits.train + splits.pretrain
        return self._with_history(trained, best_epoch, counts, seen)

    def fit_matches(self, parts: ModelParts, splits: Matches) -> ModelParts:
        if self.recipe.training.synonyms:
            message = "training without the recipe's synonyms, which are for labelled pairs"
            warnings.warn(message, stacklevel=3)
        student = self._student(parts, [*splits.groups, *self.validation.texts])
        self._freeze(student, is_pretrained=False)
        loss = RankingLoss(student, splits, self.group)
        best_epoch = self._stage("training", loss, self.recipe.training.epochs)
        trained = self._finished(student, parts.score_range)
        return self._with_history(trained, best_epoch, {"train": len(splits.train)}, splits.pairs())

    def _student(self, parts: ModelParts, texts: list[str]) -> Student:
        tune, device = self.recipe.vectors.tune, self.group.device
        student = Student(parts.network, parts.lexicon, texts, tune_vectors=tune, device=device)
        _report_coverage(student)
        return student

    def _freeze(self, student: Student, *, is_pretrained: bool) -> None:
        settings = self.recipe.training
        if settings.pretrain_epochs and not is_pretrained:
            warnings.warn(
                "training without the recipe's pre-training, which needs its own pairs "
                "(--pretrain); the papers use SemEval-2013",
                stacklevel=4,
            )
        if settings.freeze_recurrent and student.network.rnn is not None:
            if self.start is not None or is_pretrained:
                student.network.rnn.requires_grad_(False)
            else:
                warnings.warn(
                    "the recurrent weights are trained, not frozen, since they begin at random; "
                    "to freeze them, give --pretrain or --start",
                    stacklevel=4,
                )

    def _stage(self, name: str, loss: Loss, epochs: int) -> int:
        loop = Loop(loss, self.validation, self.recipe, seed=self.seed, group=self.group)
        best_epoch = loop.run(
            epochs,
            self.checkpoints,
            stage=name,
            may_keep_start=self.start is not None,
            show_bar=self.show_bar,
        ).best_epoch
        logger.info("%s: keeping epoch %d, the best on dev", name, best_epoch)
        return best_epoch

    def _finished(self, student: Student, score_range: tuple[float, float]) -> ModelParts:
        """The trained model, with the calibration that it started from."""
        network = student.network.cpu().requires_grad_().eval()
        kept = self.start.calibration if self.start and self.recipe.training.calibrate else None
        return ModelParts(network, student.tuned_lexicon(), kept, score_range)

    def _with_history(
        self, trained: ModelParts, best_epoch: int, counts: dict[str, int], seen: Sequence[Pair]
    ) -> ModelParts:
        figures, measure = self.validation.figures(trained), self.validation.measure
        steps = ["rounding the tuned vectors"] * self.recipe.vectors.tune
        steps += ["calibration"] * (trained.calibration is not None and measure == "pearson")
        if steps:
            logger.info("after %s: %s", " and ".join(steps), describe(measure, figures[measure]))
        history = {
            "version": __version__,
            "base_model": "none" if self.start is None else self.start.origin[0],
            "recipe": asdict(self.recipe),
            "seed": self.seed,
            "teacher": self.teacher if isinstance(self.teacher, str) else None,
            "pairs": counts,
            "best_epoch": best_epoch,
            "dev": figures,
        }
        earlier = frozenset() if self.start is None else self.start.seen_pairs
        seen_pairs = earlier.union(map(overlap.pair_hash, seen))
        return replace(trained, history=history, seen_pairs=seen_pairs)

    def _teacher_vectors(self, teacher: Teacher, pairs: list[Pair], texts: list[str]) -> Tensor:
        if state := self.checkpoints.load("teacher"):
            return state.tensors["vectors"]
        if callable(teacher):
            return teacher(texts)
        model = teaching.fine_tuned(teacher, pairs, self.recipe.teacher, self.group.device)
        logger.info("the teacher is encoding %d sentences", len(texts))
        has_bar = self.show_bar and self.group.can_show_bar()
        vectors = teaching.embed(model, texts, exact=False, bar=has_bar)
        self.checkpoints.save("teacher", State({"vectors": vectors}, {}))
        return vectors


def calibrated(parts: ModelParts, pairs: Sequence[Pair]) -> ModelParts:
    """The model with a calibration fitted to pairs whose labels run from 0 to 1."""
    predictions = Predictions.of(parts, Pairs(pairs, (0, 1)))
    usable = np.isfinite(predictions.distances)  # two blanks are infinitely far apart
    try:
        curve = Calibration.fit(predictions.distances[usable], predictions.labels[usable])
        return replace(parts, calibration=curve)
    except ValueError as error:
        warnings.warn(f"the model is left uncalibrated: {error}", stacklevel=2)
        return parts


def _starting_model(start: ModelParts | None, checkpoints: Checkpoints) -> ModelParts:
    """With none given: the bundled model that the resumed run began from, or else the default."""
    digest = checkpoints.saved_identity.get(START_DIGEST)

    def began_from(parts: ModelParts) -> bool:
        return initialize.digest(initialize.trainable_copy(parts)) == digest

    if digest is None or (start is not None and began_from(start)):
        return start or load_model()
    bundled = find_bundled(began_from)
    if start is not None and bundled is not None:
        raise ValueError(
            f"the run in {checkpoints.folder} began from {bundled.origin[0]}; "
            "resume it from that model, or train without --resume"
        )
    return start or bundled or load_model()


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


def _better_of(trained: ModelParts, start: ModelParts, validation: Validation) -> ModelParts:
    """Compares the finished models, since rounding and calibrating both move the measure."""
    unchanged = replace(initialize.trainable_copy(start), score_range=trained.score_range)
    unchanged.network.cpu().eval()
    figures, measure = validation.figures(unchanged), validation.measure
    before, after = figures[measure], trained.history["dev"][measure]
    is_same = (trained.fingerprint(), trained.calibration) == (
        start.fingerprint(),
        start.calibration,
    )
    # The loop has compared them by the smooth figure, so a coarse measure may fall by chance:
    # by the largest standard error of a share.
    slack = 0.5 / validation.size**0.5 if is_too_coarse(validation) else 0
    if not is_same and (before is None or (after is not None and after >= before - slack)):
        return trained
    shown = "" if before is None else f" of {before:.4f}"
    advice = "check the labels, or lower training.learning_rate"
    if validation.size < MIN_FOR_COUNTING:
        advice = (
            f"with {validation.size} dev examples that may be chance, so give more "
            f"(--dev), or try another --seed; otherwise {advice}"
        )
    warnings.warn(
        f"training did not beat the starting model's dev {NAMES[measure]}{shown}, "
        f"so that model is returned unchanged; {advice}",
        stacklevel=3,
    )
    return replace(unchanged, history={**start.history, "dev": figures})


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
