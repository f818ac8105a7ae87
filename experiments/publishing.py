"""Results as committed JSON, and the tables of the docs that are written from them."""

import argparse
import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from experiments.datasets import Datasets
from hmlgsn_fast._support.files import atomic_file
from hmlgsn_fast._support.markdown import table

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = Path(__file__).with_name("results")
BLOCK = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)

Results = dict[str, Any]


def read_json(path: Path) -> Results:
    results: Results = json.loads(path.read_bytes()) if path.exists() else {}
    return results


def write_results(path: Path, results: Results) -> None:
    """A line per entry, and per item of a list, so that a rerun gives a readable diff."""

    def dumps(value: Any) -> str:
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
        return json.dumps(value)

    lines = (f"{json.dumps(name)}: {dumps(results[name])}" for name in sorted(results))
    write(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        file.write(content)


def filled(page: str, blocks: Mapping[str, str]) -> str:
    """The page with each marked block that `blocks` names written anew."""
    return BLOCK.sub(lambda m: m[1] + blocks[m[2]] + m[3] if m[2] in blocks else m[0], page)


def update_page(name: str, blocks: Mapping[str, str]) -> None:
    write(DOCS / name, filled((DOCS / name).read_text(encoding="utf-8"), blocks).encode())


def pivot(runs: list[Results], style: str) -> str:
    """A table of each run's `value`, at its `row` and `column`."""
    cells = {(run["row"], run["column"]): format(run["value"], style) for run in runs}
    rows, columns = (dict.fromkeys(names) for names in zip(*cells, strict=True))
    return table(["", *columns], ([r, *(cells.get((r, c), "") for c in columns)] for r in rows))


def parser_of(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m experiments.{name}", description=description)
    parser.add_argument("--data", type=Path, required=True, help="what `make data` filled")
    return parser


@contextmanager
def command(parser: argparse.ArgumentParser) -> Iterator[tuple[argparse.Namespace, Datasets]]:
    """Shows progress, and makes one line of an error in the input."""
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    for package in ("experiments", "hmlgsn_fast"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        yield args, Datasets(args.data.expanduser())
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")


def publish(
    name: str,
    description: str,
    measure: Callable[[Datasets, bool], Results],
    blocks: Callable[[Results], dict[str, str]],
) -> None:
    """The command line of an experiment whose tables are in accuracy.md."""
    parser = parser_of(name, description)
    parser.add_argument("--dev", action="store_true", help="use the dev splits, and write nothing")
    torch.set_num_threads(1)
    with command(parser) as (args, datasets):
        results = measure(datasets, args.dev)
    print(*blocks(results).values(), sep="\n")
    if not args.dev:
        write_results(RESULTS / f"{name}.json", results)
        update_page("accuracy.md", blocks(results))
