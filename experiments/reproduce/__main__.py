"""Train and test what has no result yet, then rewrite the tables of docs/accuracy.md."""

import argparse
import fnmatch
import logging
from pathlib import Path

from experiments.datasets import Datasets
from experiments.publishing import RESULTS, read_json, write_results
from experiments.reproduce.report import publish
from experiments.reproduce.worker import Worker, finished
from hmlgsn_fast.training.augment import wordnet


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.reproduce", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds sick/, stsb/ and semeval/")
    parser.add_argument("--vectors", type=Path, required=True, help="300-wide word vectors")
    parser.add_argument("--work", type=Path, default=Path("build/reproduce"), help="kept to resume")
    parser.add_argument(
        "--only",
        nargs="*",
        default=["*"],
        metavar="PATTERN",
        help="the jobs to do, such as 'sick-tuned.*'; with no pattern, only the tables are written",
    )
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    for package in ("experiments", "hmlgsn_fast"):
        logging.getLogger(package).setLevel(logging.INFO)

    worker, published = (
        Worker(Datasets(args.data), args.vectors, args.work),
        RESULTS / "papers.json",
    )
    jobs = {
        name: job
        for name, job in worker.jobs().items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in args.only)
    }
    try:
        if any("paper-2018" in name for name in jobs):
            wordnet()  # without it, that run would not be the paper's
        for name, job in jobs.items():
            worker.do(name, job)
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    finally:
        results = read_json(published) | finished(args.work)
        write_results(published, results)
        publish(results)


if __name__ == "__main__":
    main()
