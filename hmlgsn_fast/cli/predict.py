"""`hmlgsn predict`"""

import argparse
from collections.abc import Iterator
from typing import Any

from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast.cli import options, tables
from hmlgsn_fast.cli.terminal import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_texts(parser)
    parser.add_argument(
        "--reject", action="store_true", help="give no label to a text that fits no class"
    )
    options.add_table_output(parser)
    options.add_inference(parser)
    options.add_column(parser, of="--input")


def run(args: argparse.Namespace) -> None:
    options.protect_inputs(args.output, args.input, model=args.model)
    with options.open_input(args) as column:
        encoder = options.load_encoder(args)
        router = encoder.router(args.reject)
        added = tables.unused(("label", "confidence"), column.header)

        def records() -> Iterator[dict[str, Any]]:
            for rows in chunked(progress_bar("predicting", column.texts, unit="sentences"), len):
                found = router.predict(encoder.features(rows), args.reject)
                for row, (label, confidence) in zip(rows, found, strict=True):
                    results = dict(zip(added, (label, tables.rounded(confidence)), strict=True))
                    yield tables.joined(row.cells, results, row.line)

        write = options.table_writer(args, default=tables.format_like(args.input or ""))
        write([*column.header, *added], records())
