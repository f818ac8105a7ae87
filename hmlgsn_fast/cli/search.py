"""`hmlgsn search`"""

import argparse
from collections.abc import Iterator
from functools import cache
from typing import Any, cast

from hmlgsn_fast.cli import options, tables
from hmlgsn_fast.cli.terminal import progress_bar

COLUMNS = ("query", "rank", "similarity", "line", "text")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_texts(parser, "QUERY")
    parser.add_argument(
        "--input-column",
        metavar="NAME",
        help="read --input as a table, with this column",
    )
    parser.add_argument("--corpus", metavar="FILE", required=True, help="a text a line, or a table")
    parser.add_argument(
        "--vectors", metavar="FILE", help="the corpus's .npy from `encode`, to save encoding it"
    )
    parser.add_argument(
        "-k",
        "--top-k",
        metavar="K",
        type=options.positive_int,
        default=10,
        help="hits for each query (default: 10)",
    )
    options.add_table_output(parser)
    options.add_inference(parser)
    options.add_column(parser, of="the corpus")


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.data.texts import RowText

    if args.input == args.corpus == "-":
        raise ValueError("--input and --corpus cannot both be standard input")
    if args.corpus.lower().endswith(".npy"):
        raise ValueError(f"--corpus takes the sentences; give {args.corpus} as --vectors")
    options.protect_inputs(args.output, args.input, args.corpus, args.vectors, model=args.model)
    with options.open_input(args, "input_column") as asked:
        queries = list(asked.texts)
    with options.open_corpus(args.corpus, args) as corpus:
        model = options.load_model(args)
        texts = progress_bar("searching", corpus.texts, unit="sentences")
        found = model.search(queries, texts, args.top_k, vectors=args.vectors)

    names = tables.unused(COLUMNS, corpus.others)
    taken = [*names, *corpus.others]

    @cache
    def renamed(name: str) -> str:
        taken.extend(tables.unused([f"query_{name}"], taken))
        return taken[-1]

    header = [names[0], *map(renamed, asked.others), *names[1:], *corpus.others]

    def records() -> Iterator[dict[str, Any]]:
        for query, hits in zip(queries, found, strict=True):
            own = {renamed(name): cell for name, cell in asked.other_cells(query).items()}
            for rank, hit in enumerate(hits, start=1):
                row = cast(RowText, hit.text)
                results = (rank, tables.rounded(hit.score), row.line, row)
                cells = {names[0]: query} | own | dict(zip(names[1:], results, strict=True))
                yield tables.joined(cells, corpus.other_cells(row), row.line)

    options.table_writer(args, default="csv")(header, records())
