"""`hmlgsn dedupe`"""

import argparse
import logging

from hmlgsn_fast.cli import options, tables
from hmlgsn_fast.cli.terminal import progress_bar

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="the same as --input")
    parser.add_argument(
        "-i", "--input", metavar="FILE", help="a text a line, or a table; - is stdin"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        default=0.9,
        metavar="SCORE",
        help="the least score of a duplicate against the row kept (default: 0.9)",
    )
    parser.add_argument(
        "--any-numbers", action="store_true", help="join texts even if numbers or codes differ"
    )
    parser.add_argument(
        "--drop", action="store_true", help="write only the rows kept; CSV has '@bob for @bob"
    )
    options.add_table_output(parser)
    options.add_inference(parser)
    options.add_column(parser, of="the input")


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.inference.duplicates import originals

    if bool(args.file) == bool(args.input):
        raise ValueError("give one file, by itself or as --input FILE")
    path = args.file or args.input
    options.protect_inputs(args.output, path, model=args.model)
    is_plain = args.drop and args.column is None
    write = options.table_writer(args, default="lines" if is_plain else tables.format_like(path))
    encoder = options.load_encoder(args)
    with options.open_corpus(path, args) as column:
        rows = list(column.texts)

    with progress_bar("comparing", unit="texts", total=len(rows)) as bar:
        found = originals(encoder, [*map(str, rows)], args.threshold, args.any_numbers, bar.update)
    groups = {position: group for group, position in enumerate(dict(found), 1)}

    if args.drop:
        header, records = list(column.header), (rows[position].cells for position in groups)
    else:
        added = tables.unused(("group", "kept", "similarity"), column.header)
        results = (
            (groups[original], original == position, tables.rounded(score))
            for position, (original, score) in enumerate(found)
        )
        header = [*column.header, *added]
        records = (
            tables.joined(row.cells, dict(zip(added, result, strict=True)), row.line)
            for row, result in zip(rows, results, strict=True)
        )
    write(header, records)
    logger.info("%d of %d rows repeat an earlier row", len(rows) - len(groups), len(rows))
