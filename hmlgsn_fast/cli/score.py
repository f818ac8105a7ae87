"""`hmlgsn score`"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast.cli import options, sharding, tables
from hmlgsn_fast.cli.terminal import progress_bar

if TYPE_CHECKING:
    from hmlgsn_fast.data.rows import Row

SCORE_COLUMN = "similarity"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sentences", nargs="*", metavar="SENTENCE", help="two sentences")
    parser.add_argument("-i", "--input", metavar="FILE", help="a file of pairs; - is stdin")
    options.add_table_output(parser)
    options.add_inference(parser)
    options.add_pair_options(parser)


def run(args: argparse.Namespace) -> None:
    if len(args.sentences) != (0 if args.input else 2):
        raise ValueError("give either two sentences, each in quotes, or --input FILE")
    options.protect_inputs(args.output, args.input, model=args.model)
    if args.input:
        _score_file(args)
        return
    left, right = args.sentences
    score = tables.rounded(options.load_model(args).score(left, right)[0])
    if args.output or args.format:
        record = {"sentence1": left, "sentence2": right, SCORE_COLUMN: score}
        options.table_writer(args, default="csv")(list(record), [record])
    else:
        print(score)


def _score_file(args: argparse.Namespace) -> None:
    from hmlgsn_fast.data import open_pairs

    sharding.refuse_shared_streams(args.input)
    with open_pairs(args.input, **options.pair_options(args)) as rows:
        model = options.load_model(args)
        [column] = tables.unused([SCORE_COLUMN], rows.header)

        def score(chunk: list[Row]) -> list[float]:
            left, right = [row.pair.left for row in chunk], [row.pair.right for row in chunk]
            return list(map(tables.rounded, model.score(left, right).tolist()))

        def write(scored: Iterator[tuple[list[Row], list[float]]]) -> None:
            records = (
                tables.joined(row.cells, {column: value}, row.line)
                for chunk, scores in scored
                for row, value in zip(chunk, scores, strict=True)
            )
            write_table = options.table_writer(args, default=tables.format_like(args.input))
            write_table([*rows.header, column], progress_bar("scoring", records, unit="pairs"))

        sharding.map_and_write(score, chunked(rows, _characters), write)


def _characters(row: Row) -> int:
    try:
        return len("".join(row.cells.values()))
    except TypeError:  # JSON and Parquet have other types
        return sum(map(len, map(str, row.cells.values())))
