"""Train the bundled model and its control, install the model, and rewrite its card's table."""

import argparse
import logging
from pathlib import Path

from experiments import scorers
from experiments.bundled import report
from experiments.bundled.balance import balanced
from experiments.bundled.build import RECIPE, build
from experiments.bundled.loss import LossConfig
from experiments.bundled.training_data import TrainingData
from experiments.datasets import MINILM, Datasets
from experiments.publishing import RESULTS, read_json, update_page, write_results
from hmlgsn_fast.model.parts import ModelParts, load_model, save_model
from hmlgsn_fast.storage.folder import BUNDLED
from hmlgsn_fast.storage.manifest import MANIFEST
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.training.recipe import load_recipe
from hmlgsn_fast.training.splits import normalised

# A linear map of the mean of tuned vectors. It cannot see order, so contrasts would only hurt it.
CONTROL = {"network.cell": "none", "network.groups": 0, "training.epochs": 2}
CONTROL_LOSS = LossConfig(triples=1, triple_weight=0.0, state_penalty=0.0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.bundled", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds sick/ and stsb/")
    parser.add_argument("--work", type=Path, default=Path("build/bundled"), help="kept to resume")
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    for package in ("experiments", "hmlgsn_fast"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        rebuild(TrainingData(Datasets(args.data), args.work))
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")


def rebuild(data: TrainingData) -> None:
    def trained(name: str, settings: dict[str, object], config: LossConfig) -> ModelParts:
        folder = data.work / name
        if not (folder / MANIFEST).exists():
            build(data, load_recipe(RECIPE, settings), config, folder)
        return load_model(folder)

    model = balanced(trained("model", {}, LossConfig()), normalised([data.datasets.stsb.dev]))
    save_model(model, BUNDLED)
    scorers_by_name = {
        "bundled": lambda: scorers.of_model(model),
        "own-mean": lambda: scorers.of_mean(model.lexicon),
        "wordllama": lambda: scorers.of_mean(Lexicon.default()),
        "minilm": lambda: scorers.of_transformer(MINILM),
        "control": lambda: scorers.of_model(trained("control", CONTROL, CONTROL_LOSS)),
    }
    published = RESULTS / "bundled.json"
    for name, scorer in scorers_by_name.items():
        figures = report.measure(scorer(), data.datasets, data.work)
        results = read_json(published) | {name: figures}
        write_results(published, results)
        update_page("model-card.md", report.blocks(results))


if __name__ == "__main__":
    main()
