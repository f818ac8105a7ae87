"""`hmlgsn search`"""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator

from hmlgsn_fast.cli import options, tables
from hmlgsn_fast.cli.terminal import progress_bar

COLUMNS = ("query", "rank", "similarity", "line", "text")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sentences", nargs="*", metavar="QUERY")
    parser.add_argument("-i", "--input", metavar="FILE", help="a query a line; - is stdin")
    parser.add_argument("--corpus", metavar="FILE", required=True, help="a sentence a line")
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
    options.add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.data import open_texts

    if args.input == args.corpus == "-":
        raise ValueError("--input and --corpus cannot both be standard input")
    if args.corpus.lower().endswith(".npy"):
        raise ValueError(f"--corpus takes the sentences; give {args.corpus} as --vectors")
    options.protect_inputs(args.output, args.input, args.corpus, args.vectors, model=args.model)
    with options.open_sentences(args) as sentences:
        queries = list(sentences)
    with open_texts(args.corpus, encoding=args.encoding) as corpus:
        model = options.load_model(args)
        found = model.search(queries, _counted(corpus), args.top_k, vectors=args.vectors)

    rows = (
        (query, rank, tables.rounded(hit.score), hit.position + 1, hit.text)
        for query, hits in zip(queries, found, strict=True)
        for rank, hit in enumerate(hits, start=1)
    )
    records = (dict(zip(COLUMNS, row, strict=True)) for row in rows)
    options.write_table(args, COLUMNS, records, default="csv")


def _counted(texts: Iterable[str]) -> Iterator[str]:
    with progress_bar("searching", unit="sentences") as bar:
        for text in texts:
            yield text
            bar.update()
