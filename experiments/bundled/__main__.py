"""Train en-small into the package, and rewrite the tables of the model card."""

import argparse
import logging
from pathlib import Path

import torch

from experiments.bundled import build, report
from experiments.bundled.training_data import TrainingData
from experiments.datasets import Datasets
from experiments.publishing import RESULTS, update_page, write_results
from hmlgsn_fast.model.parts import save_model
from hmlgsn_fast.storage.folder import BUNDLED


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.bundled", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="what `make data` filled")
    parser.add_argument(
        "--work", type=Path, default=Path("build/bundled"), help="keeps the teacher's vectors"
    )
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    for package in ("experiments", "hmlgsn_fast"):
        logging.getLogger(package).setLevel(logging.INFO)
    torch.set_num_threads(1)  # so that the weights do not depend on the number of cores
    try:
        rebuild(TrainingData(Datasets(args.data), args.work))
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")


def rebuild(data: TrainingData) -> None:
    save_model(build.gated_model(data, build.tuned_table(data)), BUNDLED / "en-small")
    results = {name: report.measure(name, data.datasets) for name in report.MODELS}
    write_results(RESULTS / "bundled.json", results)
    update_page("model-card.md", report.blocks(results))


if __name__ == "__main__":
    main()
