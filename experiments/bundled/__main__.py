"""Train en-small into the package, and rewrite the tables of the model card."""

from pathlib import Path

import torch

from experiments.bundled import build, report
from experiments.bundled.training_data import TrainingData
from experiments.publishing import RESULTS, command, parser_of, update_page, write_results
from hmlgsn_fast.model.parts import save_model
from hmlgsn_fast.storage.folder import BUNDLED, NOTICE
from hmlgsn_fast.training.overlap import write_public_pairs


def main() -> None:
    parser = parser_of("bundled", __doc__)
    parser.add_argument(
        "--work", type=Path, default=Path("build/bundled"), help="keeps the teacher's vectors"
    )
    torch.set_num_threads(1)  # so that the weights do not depend on the number of cores
    with command(parser) as (args, datasets):
        data = TrainingData(datasets, args.work)
        folder = BUNDLED / "en-small"
        save_model(build.gated_model(data, build.tuned_table(data)), folder)
        (folder / NOTICE).unlink()  # the package has its own
        write_public_pairs(data.pairs, folder)
        results = {name: report.measure(name, datasets) for name in report.TABLES["models"]}
        write_results(RESULTS / "bundled.json", results)
        update_page("model-card.md", report.blocks(results))
        update_page("../README.md", report.readme_blocks(results))


if __name__ == "__main__":
    main()
