"""Training the bundled model, or its control, on the prepared data."""

from dataclasses import asdict
from pathlib import Path

import torch

from experiments.bundled.loss import Contrasts, DistillationLoss, LossConfig, role_directions
from experiments.bundled.training_data import TrainingData
from experiments.datasets import MINILM
from hmlgsn_fast import __version__
from hmlgsn_fast.model.parts import ModelParts, save_model
from hmlgsn_fast.training import initialize, overlap
from hmlgsn_fast.training.checkpoint import Checkpoints
from hmlgsn_fast.training.distributed import ProcessGroup
from hmlgsn_fast.training.loop import Loop
from hmlgsn_fast.training.recipe import Recipe
from hmlgsn_fast.training.splits import normalised, sentences
from hmlgsn_fast.training.student import Student
from hmlgsn_fast.training.trainer import calibrated
from hmlgsn_fast.training.validation import PairValidation

RECIPE = Path(__file__).with_name("recipe.toml")
SEED = 0


def build(data: TrainingData, recipe: Recipe, config: LossConfig, out: Path) -> ModelParts:
    """Train into `out`, going on from the last finished epoch if there is one."""
    texts, teacher_vectors = data.corpus()
    triples = data.triples()
    contrasted = [text for triple in triples for text in triple.sentences]
    dev = normalised([data.datasets.stsb.dev])

    start = initialize.new_model(recipe, None, SEED)
    student = Student(
        start.network,
        start.lexicon,
        texts + contrasted + sentences(data.pairs, dev),
        tune_vectors=recipe.vectors.tune,
    )
    examples = student.examples(data.pairs)
    student.rescale(examples)
    loss = DistillationLoss(
        student,
        student.indices(texts),
        teacher_vectors,
        data.nearest(),
        examples,
        Contrasts(student.indices(contrasted).view(-1, 3), role_directions(triples, start.lexicon)),
        config,
    )
    history = {
        "version": __version__,
        "recipe": asdict(recipe),
        "loss": asdict(config),
        "seed": SEED,
        "teacher": MINILM,
        "sentences": len(texts),
        "triples": len(triples),
        "pairs": {"train": len(data.pairs)},
    }
    group = ProcessGroup(torch.device("cpu"))
    checkpoints = Checkpoints(out, group, resume=True)
    checkpoints.identity = dict(history)
    loop = Loop(loss, PairValidation(dev), recipe, seed=SEED, group=group)
    progress = loop.run(recipe.training.epochs, checkpoints, show_bar=True)

    history |= {
        "best_epoch": progress.best_epoch,
        overlap.HISTORY_KEY: overlap.with_hashes(data.pairs, {}),
    }
    network, lexicon = start.network.eval(), student.tuned_lexicon()
    parts = calibrated(ModelParts(network, lexicon, score_range=(0.0, 5.0), history=history), dev)
    save_model(parts, out)
    checkpoints.remove()
    return parts
