"""`hmlgsn encode`"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast.cli import options, sharding, tables
from hmlgsn_fast.cli.terminal import progress_bar

if TYPE_CHECKING:
    from hmlgsn_fast.storage.vectors import Block


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_texts(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help=".npy, which `search` can reuse, .jsonl or .json (default: JSON Lines on stdout)",
    )
    parser.add_argument(
        "--normalize",
        action="store_true",
        help="give vectors of length 1, for a tool that compares by inner product",
    )
    options.add_inference(parser)
    options.add_column(parser, of="--input")


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.data.texts import RowText
    from hmlgsn_fast.similarity import parts_of
    from hmlgsn_fast.storage.vectors import Origin, save_vectors

    is_array = (args.output or "").lower().endswith(".npy")
    kind = "jsonl" if args.output in (None, "-") else tables.format_of(args.output, "")
    if not is_array and kind not in ("json", "jsonl"):
        raise ValueError(f"--output is {args.output}, but must end in .npy, .jsonl or .json")
    options.protect_inputs(args.output, args.input, model=args.model)
    sharding.refuse_shared_streams(args.input)

    with options.open_input(args) as column:
        model = options.load_model(args)
        names = tables.unused(("text", "vector"), column.others)

        def records(blocks: Iterator[Block]) -> Iterator[dict[str, Any]]:
            for texts, vectors in blocks:
                for row, vector in zip(cast(list[RowText], texts), vectors.tolist(), strict=True):
                    cells = dict(zip(names, (row, vector), strict=True))
                    yield tables.joined(column.other_cells(row), cells, row.line)

        def write(blocks: Iterator[Block]) -> None:
            if not is_array:
                tables.write_table(args.output, names, records(blocks), kind=kind)
                return
            parts = parts_of(model)
            origin = Origin(parts.fingerprint(), parts.lexicon.hashes_scripts, args.normalize)
            save_vectors(args.output, blocks, width=parts.config.output_size, origin=origin)

        encode = partial(model.encode, normalize=args.normalize)
        texts = progress_bar("encoding", column.texts, unit="sentences")
        sharding.map_and_write(encode, chunked(texts, len), write)
