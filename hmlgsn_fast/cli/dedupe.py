"""`hmlgsn dedupe`"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hmlgsn_fast._support.files import as_path
from hmlgsn_fast.cli import options, tables
from hmlgsn_fast.cli.terminal import progress_bar

if TYPE_CHECKING:
    from hmlgsn_fast.data.texts import RowText
    from hmlgsn_fast.inference.duplicates import Original

logger = logging.getLogger(__name__)

COLUMNS = ("group", "kept", "similarity", "kept_line", "kept_text")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="the same as --input")
    parser.add_argument(
        "-i", "--input", metavar="FILE", help="a text a line, or a table; - is stdin"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="also join rows that score this much, such as 0.9 "
        "(default: only rows with the same words and symbols)",
    )
    parser.add_argument(
        "--any-numbers",
        action="store_true",
        help="with --threshold, join texts even if numbers or codes differ",
    )
    parser.add_argument("--drop", action="store_true", help="write only the rows kept")
    parser.add_argument("--dropped", metavar="FILE", help="with --drop, save the other rows here")
    options.add_table_output(parser)
    options.add_inference(parser)
    options.add_column(parser, of="the input")


def run(args: argparse.Namespace) -> None:
    _check_arguments(args)
    path = args.file or args.input
    for output in (args.output, args.dropped):
        options.protect_inputs(output, path, model=args.model)
    default = "lines" if args.drop and args.column is None else tables.format_like(path)
    write = options.table_writer(args, default=default)
    write_dropped = args.dropped and tables.writer(
        args.dropped, None, default=args.format or default, escape=not args.no_escape
    )
    with options.open_corpus(path, args) as column:
        rows = list(column.texts)

    found = _originals(rows, args)
    kept = [row.cells for at, row in enumerate(rows) if found[at].position == at]
    dropped = [row.cells for at, row in enumerate(rows) if found[at].position != at]
    if write_dropped:  # first, so that no row is left out before it is saved
        write_dropped(column.header, dropped)
    if args.drop:
        write(column.header, kept)
    else:
        added = tables.unused(COLUMNS, column.header)
        write([*column.header, *added], _report(rows, found, added))
    logger.info("%d of %d rows repeat an earlier row", len(dropped), len(rows))


def _check_arguments(args: argparse.Namespace) -> None:
    if bool(args.file) == bool(args.input):
        raise ValueError("give one file, by itself or as --input FILE")
    if args.any_numbers and args.threshold is None:
        raise ValueError("--any-numbers needs --threshold; without one, all words must match")
    if args.dropped and not args.drop:
        raise ValueError("--dropped saves what --drop removes; give both")
    if args.dropped and as_path(args.dropped).resolve() == as_path(args.output or "-").resolve():
        raise ValueError("--dropped and --output are one file; give each its own")


def _originals(rows: list[RowText], args: argparse.Namespace) -> list[Original]:
    from hmlgsn_fast.inference.duplicates import near_originals, same_originals

    if args.threshold is None:
        # The same words under other columns, as a debit and a credit are, make another row.
        return same_originals(" | ".join(row.parts) if row.strip() else "" for row in rows)
    texts = [*map(str, rows)]
    encoder = options.load_encoder(args)
    with progress_bar("comparing", unit="texts", total=len(texts)) as bar:
        return near_originals(
            encoder,
            encoder.parts.lexicon,
            texts,
            threshold=args.threshold,
            any_numbers=args.any_numbers,
            advance=bar.update,
        )


def _report(
    rows: list[RowText], found: list[Original], names: list[str]
) -> Iterator[dict[str, Any]]:
    groups: dict[int, int] = {}
    for position, (row, (original, score)) in enumerate(zip(rows, found, strict=True)):
        group, kept = groups.setdefault(original, len(groups) + 1), rows[original]
        results = group, original == position, tables.rounded(score), kept.line, kept
        yield tables.joined(row.cells, dict(zip(names, results, strict=True)), row.line)
