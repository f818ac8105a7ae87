"""Options that mean the same in every command."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from hmlgsn_fast.cli import tables

if TYPE_CHECKING:
    from hmlgsn_fast.inference.encoder import Encoder
    from hmlgsn_fast.similarity import SentenceSimilarity


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        metavar="FOLDER",
        help="a model folder or a Hugging Face Hub name (default: the bundled model)",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        default="auto",
        help="auto, cpu, cuda or cuda:N (default: auto, a GPU where there is one)",
    )


def add_encoding(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--encoding", help="the input's text encoding, such as cp1252")


def add_pair_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("pair files (each is detected unless given)")
    group.add_argument(
        "--score-range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the scale of the labels, such as 1 5",
    )
    group.add_argument(
        "--columns",
        metavar="LEFT,RIGHT[,SCORE]",
        help="the columns to read, by name or by position from 1",
    )
    group.add_argument("--delimiter", help="the separator between cells, such as ; or tab")
    group.add_argument(
        "--quoting",
        choices=("double", "single", "backslash", "none"),
        help="how a cell that holds the separator is marked",
    )
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns"
    )
    add_encoding(group)


def pair_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `load_pairs` and `open_pairs`, from the flags of `add_pair_options`."""
    names = ("columns", "delimiter", "quoting", "header", "encoding")
    options = {name: getattr(args, name) for name in names}
    return {"score_range": args.score_range and tuple(args.score_range), **options}


def add_table_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="(default: standard output)")
    parser.add_argument("--format", choices=tables.FORMATS, help="(default: by the file's name)")
    parser.add_argument(
        "--no-escape",
        action="store_true",
        help="write cells exactly, even those that a spreadsheet would run as formulas",
    )


def write_table(
    args: argparse.Namespace,
    header: Sequence[str],
    records: Iterable[tables.Record],
    *,
    default: str,
) -> None:
    """Write as the flags of `add_table_output` ask; in the `default` format if they do not say."""
    kind = args.format or tables.format_of(args.output, default)
    tables.write_table(args.output, header, records, kind=kind, escape=not args.no_escape)


def open_sentences(args: argparse.Namespace) -> AbstractContextManager[Iterable[str]]:
    """The sentences on the command line, or the lines of --input."""
    from hmlgsn_fast.data import open_texts

    if bool(args.sentences) == bool(args.input):
        raise ValueError("give either sentences, each in quotes, or --input FILE")
    if args.input:
        return open_texts(args.input, encoding=args.encoding)
    return nullcontext(args.sentences)


def load_model(args: argparse.Namespace) -> SentenceSimilarity:
    """The model that the flags of `add_model` and `add_device` ask for."""
    from hmlgsn_fast.similarity import SentenceSimilarity

    return SentenceSimilarity.load(args.model, device=args.device)


def load_encoder(args: argparse.Namespace) -> Encoder:
    from hmlgsn_fast.inference import model
    from hmlgsn_fast.inference.encoder import Encoder

    return Encoder.on(args.device, model.load_model(args.model))


def protect_inputs(output: str | None, *inputs: str | None, model: str | None) -> None:
    """Raise if writing `output` would replace one of `inputs`, or a file of the model."""
    from hmlgsn_fast._support.files import as_path, refuse_overwriting
    from hmlgsn_fast.storage.manifest import model_files

    folder = as_path(model or "")
    files = [folder / name for name in model_files(folder)] if model else []
    refuse_overwriting(output, [*inputs, *files])


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
