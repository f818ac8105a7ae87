"""Train and test what has no result yet, then rewrite the tables of docs/accuracy.md."""

import fnmatch
from pathlib import Path

from experiments.publishing import RESULTS, command, parser_of, read_json, write_results
from experiments.reproduce.report import publish
from experiments.reproduce.worker import Worker, finished
from hmlgsn_fast.training.augment import wordnet


def main() -> None:
    parser = parser_of("reproduce", __doc__)
    parser.add_argument("--vectors", type=Path, required=True, help="300-wide word vectors")
    parser.add_argument("--work", type=Path, default=Path("build/reproduce"), help="kept to resume")
    parser.add_argument(
        "--only",
        nargs="*",
        default=["*"],
        metavar="PATTERN",
        help="the jobs to do, such as 'sick-tuned.*'; with no pattern, only the tables are written",
    )
    with command(parser) as (args, datasets):
        worker = Worker(datasets, args.vectors, args.work)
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
        finally:
            results = read_json(RESULTS / "papers.json") | finished(args.work)
            write_results(RESULTS / "papers.json", results)
            publish(results)


if __name__ == "__main__":
    main()
