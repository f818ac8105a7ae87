"""`hmlgsn search`"""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, cast

from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast.cli import options, tables
from hmlgsn_fast.cli.terminal import progress_bar
from hmlgsn_fast.text.cuts import counting_cuts

if TYPE_CHECKING:
    from hmlgsn_fast.data.texts import Column, RowText
    from hmlgsn_fast.inference.search import Hit
    from hmlgsn_fast.model.encoder import Encoder

COLUMNS = ("query", "rank", "similarity", "line", "text")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_texts(parser, "QUERY")
    parser.add_argument(
        "--input-column",
        action="append",
        metavar="NAME",
        help="read --input as a table, with this column; repeat it to join columns",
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
    parser.add_argument(
        "--min-score",
        metavar="S",
        type=_score,
        default=0.0,
        help="leave out hits below this score; a query with none keeps a row of empty cells",
    )
    options.add_table_output(parser)
    options.add_inference(parser)
    options.add_column(parser, of="the corpus")


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.inference.search import nearest_in_chunks, searchable
    from hmlgsn_fast.model.corpus import prepared_blocks

    if args.input == args.corpus == "-":
        raise ValueError("--input and --corpus cannot both be standard input")
    if args.corpus.lower().endswith(".npy"):
        raise ValueError(f"--corpus takes the sentences; give {args.corpus} as --vectors")
    options.protect_inputs(args.output, args.input, args.corpus, args.vectors, model=args.model)
    write = options.table_writer(args, default="csv")
    with (
        options.open_input(args, "input_column") as asked,
        options.open_corpus(args.corpus, args) as corpus,
        counting_cuts(),
    ):
        encoder = _encoder(args)
        texts = progress_bar("reading the corpus", corpus.texts, unit="sentences")
        blocks = searchable(prepared_blocks(encoder, texts, args.vectors), encoder.metric)
        queries = progress_bar("searching", asked.texts, unit="queries")
        found = nearest_in_chunks(encoder, chunked(queries, len), blocks, args.top_k)
        first = list(islice(found, 1))  # so that a bad corpus is found before anything is written
        write(*_table(asked, corpus, chain(first, found), args.min_score))


def _encoder(args: argparse.Namespace) -> Encoder:
    """With no model named, saved vectors choose the bundled model that made them."""
    from hmlgsn_fast.model.corpus import bundled_maker
    from hmlgsn_fast.model.encoder import Encoder

    parts = bundled_maker(args.vectors) if args.model is None and args.vectors else None
    if parts is None:
        return options.load_encoder(args)
    parts.precision = args.precision or parts.precision
    return Encoder.on(args.device, parts)


def _table(
    asked: Column, corpus: Column, found: Iterable[tuple[RowText, list[Hit]]], min_score: float
) -> tuple[list[str], Iterator[dict[str, Any]]]:
    names = tables.unused(COLUMNS, corpus.others)
    taken = [*names, *corpus.others]

    @cache
    def renamed(name: str) -> str:
        taken.extend(tables.unused([f"query_{name}"], taken))
        return taken[-1]

    header = [names[0], *map(renamed, asked.others), *names[1:], *corpus.others]
    no_hit = dict.fromkeys([*names[1:], *corpus.others])

    def records() -> Iterator[dict[str, Any]]:
        for query, hits in found:
            own = {renamed(name): cell for name, cell in asked.other_cells(query).items()}
            own = {names[0]: query} | own
            scores = [score for hit in hits if (score := tables.rounded(hit.score)) >= min_score]
            if not scores:
                yield own | no_hit
            for rank, (score, hit) in enumerate(zip(scores, hits, strict=False), start=1):
                row = cast("RowText", hit.text)
                cells = own | dict(zip(names[1:], (rank, score, row.line, row), strict=True))
                yield tables.joined(cells, corpus.other_cells(row), row.line)

    return header, records()


def _score(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (score := float(text)) <= 1:
            return score
    raise argparse.ArgumentTypeError(f"{text!r} is not a score from 0 to 1")
