"""Training the bundled model, or its control, on the prepared material."""

from dataclasses import asdict
from pathlib import Path

import torch

from experiments.bundled.loss import Contrasts, Lesson, Mix, role_directions
from experiments.bundled.training_data import Material
from experiments.datasets import MINILM
from hmlgsn_fast import __version__
from hmlgsn_fast.inference.model import ModelParts, save_model
from hmlgsn_fast.training import initialize, overlap
from hmlgsn_fast.training.checkpoint import Checkpoints
from hmlgsn_fast.training.distributed import Ranks
from hmlgsn_fast.training.loop import Loop, seed_torch
from hmlgsn_fast.training.recipe import Recipe
from hmlgsn_fast.training.splits import normalised, sentences
from hmlgsn_fast.training.student import Student
from hmlgsn_fast.training.trainer import calibrated

RECIPE = Path(__file__).with_name("recipe.toml")
SEED = 0


def build(material: Material, recipe: Recipe, mix: Mix, out: Path) -> ModelParts:
    """Train into `out`, going on from the last finished epoch if there is one."""
    texts, taught = material.corpus()
    triples = material.triples()
    contrasted = [text for triple in triples for text in triple.sentences]
    dev = normalised([material.datasets.stsb.dev])

    cpu = torch.device("cpu")
    seed_torch(cpu, SEED)
    start = initialize.fresh(recipe, None)
    student = Student(
        start.network,
        start.lexicon,
        texts + contrasted + sentences(material.pairs, dev),
        tune_vectors=recipe.vectors.tune,
    )
    examples = student.examples(material.pairs)
    student.rescale(examples)
    lesson = Lesson(
        student,
        student.numbers(texts),
        taught,
        material.nearest(),
        examples,
        Contrasts(student.numbers(contrasted).view(-1, 3), role_directions(triples, start.lexicon)),
        mix,
    )
    history = {
        "version": __version__,
        "recipe": asdict(recipe),
        "mix": asdict(mix),
        "seed": SEED,
        "teacher": MINILM,
        "sentences": len(texts),
        "triples": len(triples),
        "pairs": {"train": len(material.pairs)},
    }
    checkpoints = Checkpoints(out, history, resume=True)
    loop = Loop(lesson, student.examples(dev), recipe, seed=SEED, ranks=Ranks(cpu))
    progress = loop.run(recipe.training.epochs, checkpoints, show_bar=True)

    history |= {
        "best_epoch": progress.best_epoch,
        overlap.HISTORY_KEY: overlap.remember(material.pairs, {}),
    }
    network, lexicon = start.network.eval(), student.tuned_lexicon()
    parts = calibrated(ModelParts(network, lexicon, score_range=(0.0, 5.0), history=history), dev)
    save_model(parts, out)
    checkpoints.remove()
    return parts
