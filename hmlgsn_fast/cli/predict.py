"""`hmlgsn predict`"""

import argparse
from collections.abc import Iterator
from typing import Any

from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast.cli import options, tables
from hmlgsn_fast.cli.terminal import progress_bar
from hmlgsn_fast.text.cuts import counting_cuts

COLUMNS = ("label", "confidence", "probability")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_texts(parser)
    parser.add_argument(
        "--reject", action="store_true", help="give no label to a text that fits no class"
    )
    parser.add_argument(
        "--top",
        metavar="K",
        type=options.positive_int,
        help="write a row for each of a text's K likeliest classes, with its rank",
    )
    options.add_table_output(parser)
    options.add_inference(parser)
    options.add_column(parser, of="--input")


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.inference.router import Candidate

    options.protect_inputs(args.output, args.input, model=args.model)
    write = options.table_writer(args, default=tables.format_like(args.input or ""))
    with options.open_input(args) as column, counting_cuts():
        encoder = options.load_encoder(args)
        router = encoder.router(args.reject)
        added = tables.unused(("rank", *COLUMNS) if args.top else COLUMNS, column.header)

        def cells(rank: int, candidate: Candidate) -> dict[str, Any]:
            label, confidence, probability = candidate
            results = [label, tables.rounded(confidence), tables.rounded(probability)]
            if args.top:
                results.insert(0, None if label is None else rank)
            return dict(zip(added, results, strict=True))

        def records() -> Iterator[dict[str, Any]]:
            for rows in chunked(progress_bar("predicting", column.texts, unit="sentences"), len):
                found = router.candidates(encoder.features(rows), args.top or 1, args.reject)
                for row, candidates in zip(rows, found, strict=True):
                    for rank, candidate in enumerate(candidates, start=1):
                        yield tables.joined(row.cells, cells(rank, candidate), row.line)

        write([*column.header, *added], records())
