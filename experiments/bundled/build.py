"""Training `en-small`: first its table, then the network that gates it."""

from dataclasses import asdict
from pathlib import Path

import torch

from experiments.bundled.corpora import DIFFERS, ENTAILS, SAME
from experiments.bundled.loss import CONFIG, GateLoss, TableLoss, TeacherLoss
from experiments.bundled.training_data import TrainingData
from experiments.datasets import MINILM
from hmlgsn_fast import __version__
from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.training import initialize
from hmlgsn_fast.training.checkpoint import Checkpoints
from hmlgsn_fast.training.distributed import ProcessGroup
from hmlgsn_fast.training.loop import Loop
from hmlgsn_fast.training.recipe import Recipe, load_recipe
from hmlgsn_fast.training.splits import sentences
from hmlgsn_fast.training.student import Student
from hmlgsn_fast.training.trainer import calibrated
from hmlgsn_fast.training.validation import PairValidation

SEED = 0
TABLE_STEPS, GATE_STEPS = 1200, 2200


def tuned_table(data: TrainingData, steps: int = TABLE_STEPS) -> Lexicon:
    """A gain and a shift for each row that the text uses, and one linear map of every row."""
    recipe = load_recipe(Path(__file__).with_name("table.toml"))
    start = initialize.new_model(recipe, None, SEED)
    student = Student(start.network, start.lexicon, data.taught[0], tune_vectors=True)
    _train(TableLoss(student, data, steps * recipe.training.batch_size), recipe, data)
    assert start.network.output is not None
    # With no recurrent layer, both halves of the output map read the mean word vector.
    linear_map = start.network.output.weight.detach().unflatten(1, (2, -1)).sum(1).numpy()
    ids = range(start.lexicon.size)
    return start.lexicon.with_rows(ids, student.tuned_lexicon().rows(ids) @ linear_map.T)


def gated_model(data: TrainingData, table: Lexicon, steps: int = GATE_STEPS) -> ModelParts:
    recipe = load_recipe(Path(__file__).with_name("gates.toml"))
    network = initialize.new_model(recipe, None, SEED).network
    network.gates.bias.data[2] = 0.5  # so that negation turns a gate round, and not just on
    related = (text for row in data.related(SAME, ENTAILS, DIFFERS) for text in row[:2])
    contrasted = (text for triple in data.triples for text in triple.sentences)
    texts = [*data.taught[0], *sentences(data.pairs), *related, *contrasted]
    student = Student(network, table, texts, tune_vectors=recipe.vectors.tune)
    _train(GateLoss(student, data, steps * recipe.training.batch_size), recipe, data)
    history = {
        "version": __version__,
        "recipe": asdict(recipe),
        "loss": vars(CONFIG),
        "seed": SEED,
        "teacher": MINILM,
        "sentences": len(data.taught[0]),
        "triples": len(data.triples),
        "pairs": {"train": len(data.pairs)},
    }
    parts = ModelParts(network.eval(), student.tuned_lexicon(), None, (0.0, 5.0), history, "int16")
    return calibrated(parts, data.pairs)


def _train(loss: TeacherLoss, recipe: Recipe, data: TrainingData) -> None:
    """One epoch, so the loop has no choice to make on dev, and is shown the training pairs."""
    group = ProcessGroup(torch.device("cpu"))
    loop = Loop(loss, PairValidation(data.pairs), recipe, seed=SEED, group=group)
    loop.run(1, Checkpoints(None, group, resume=False), show_bar=True)
