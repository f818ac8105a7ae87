"""`hmlgsn search`"""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from typing import Any, cast

from hmlgsn_fast.cli import options, tables
from hmlgsn_fast.cli.terminal import progress_bar

COLUMNS = ("query", "rank", "similarity", "line", "text")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sentences", nargs="*", metavar="QUERY")
    parser.add_argument("-i", "--input", metavar="FILE", help="a query a line; - is stdin")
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
    options.add_model(parser)
    options.add_device(parser)
    options.add_precision(parser)
    options.add_column(parser, of="the corpus")


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.data import open_texts
    from hmlgsn_fast.data.texts import RowText

    if args.input == args.corpus == "-":
        raise ValueError("--input and --corpus cannot both be standard input")
    if args.corpus.lower().endswith(".npy"):
        raise ValueError(f"--corpus takes the sentences; give {args.corpus} as --vectors")
    options.protect_inputs(args.output, args.input, args.corpus, args.vectors, model=args.model)
    options.check_sentences_or_input(args)
    queries = args.sentences
    if args.input:
        options.warn_if_table(args.input, "--column is for the corpus, so save one query a line")
        with open_texts(args.input, encoding=args.encoding) as lines:
            queries = list(lines)
    with options.open_corpus(args.corpus, args) as corpus:
        model = options.load_model(args)
        found = model.search(queries, _counted(corpus.texts), args.top_k, vectors=args.vectors)

    names = tables.unused(COLUMNS, corpus.others)

    def records() -> Iterator[dict[str, Any]]:
        for query, hits in zip(queries, found, strict=True):
            for rank, hit in enumerate(hits, start=1):
                row = cast(RowText, hit.text)
                results = (query, rank, tables.rounded(hit.score), row.line, row)
                cells = dict(zip(names, results, strict=True))
                yield tables.joined(cells, corpus.other_cells(row), row.line)

    options.write_table(args, [*names, *corpus.others], records(), default="csv")


def _counted(texts: Iterable[str]) -> Iterator[str]:
    with progress_bar("searching", unit="sentences") as bar:
        for text in texts:
            yield text
            bar.update()
