"""`hmlgsn encode`"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast.cli import options, sharding, tables
from hmlgsn_fast.cli.terminal import progress_bar

if TYPE_CHECKING:
    from hmlgsn_fast.storage.vectors import Block


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sentences", nargs="*", metavar="SENTENCE")
    parser.add_argument("-i", "--input", metavar="FILE", help="a sentence a line; - is stdin")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help=".npy, which `search` can reuse, .jsonl or .json (default: JSON Lines on stdout)",
    )
    options.add_model(parser)
    options.add_device(parser)
    options.add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.storage.vectors import save_vectors

    is_array = (args.output or "").lower().endswith(".npy")
    kind = "jsonl" if args.output in (None, "-") else tables.format_of(args.output, "")
    if not is_array and kind not in ("json", "jsonl"):
        raise ValueError(f"--output is {args.output}, but must end in .npy, .jsonl or .json")
    options.protect_inputs(args.output, args.input, model=args.model)
    sharding.refuse_shared_streams(args.input)

    with options.open_sentences(args) as texts:
        encoder = options.load_encoder(args)
        parts = encoder.parts

        def write(blocks: Iterator[Block]) -> None:
            blocks = _counted(blocks)
            if is_array:
                width, model = parts.network.output_size, parts.fingerprint()
                save_vectors(args.output, blocks, width=width, model=model)
            else:
                records = (
                    {"text": text, "vector": vector.tolist()}
                    for block in blocks
                    for text, vector in zip(*block, strict=True)
                )
                tables.write_table(args.output, ["text", "vector"], records, kind=kind)

        sharding.map_and_write(encoder.encode, chunked(texts, len), write)


def _counted(blocks: Iterator[Block]) -> Iterator[Block]:
    with progress_bar("encoding", unit="sentences") as bar:
        for texts, vectors in blocks:
            yield texts, vectors
            bar.update(len(texts))
