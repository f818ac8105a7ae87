"""Options that mean the same in every command."""

from __future__ import annotations

import argparse
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from hmlgsn_fast._support.files import as_path
from hmlgsn_fast.cli import tables
from hmlgsn_fast.storage.manifest import model_files

if TYPE_CHECKING:
    from hmlgsn_fast.data.texts import Column
    from hmlgsn_fast.model.encoder import Encoder
    from hmlgsn_fast.similarity import SentenceSimilarity


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        metavar="MODEL",
        help="en-small, en-first, a model folder or a Hugging Face Hub name (default: en-small)",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        default="auto",
        help="auto, cpu, cuda or cuda:N (default: auto, the CPU for a GRU model, else any GPU)",
    )


def add_inference(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_device(parser)
    parser.add_argument(
        "--precision",
        choices=("float32", "int16"),
        help="int16 is faster, and moves vectors by under 1%% (default: the model's own)",
    )


def add_texts(parser: argparse.ArgumentParser, metavar: str = "SENTENCE") -> None:
    parser.add_argument("sentences", nargs="*", metavar=metavar)
    parser.add_argument(
        "-i", "--input", metavar="FILE", help="a text a line, or a table; - is stdin"
    )


def add_column(parser: argparse.ArgumentParser, *, of: str) -> None:
    group = parser.add_argument_group("tables (each but the column is detected unless given)")
    group.add_argument(
        "--column",
        action="append",
        metavar="NAME",
        help=f"read {of} as a table, with the texts in this column; a name, or a position from 1; "
        "repeat it to join columns",
    )
    _add_dialect(group)


def add_classes(parser: argparse.ArgumentParser, *, of: str) -> None:
    parser.add_argument(
        "--classes",
        type=_two_columns,
        metavar="TEXT,LABEL",
        help=f"read {of} as texts with classes, in these columns",
    )


def _two_columns(text: str) -> list[str]:
    if len(columns := text.split(",")) != 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not two columns, as in text,label")
    return columns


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
    _add_dialect(group)


def _add_dialect(group: argparse._ActionsContainer) -> None:
    group.add_argument("--delimiter", help="the separator between cells, such as ; or tab")
    group.add_argument(
        "--quoting",
        choices=("double", "single", "backslash", "none"),
        help="how a cell that holds the separator is marked",
    )
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns"
    )
    group.add_argument("--encoding", help="the input's text encoding, such as cp1252")


def pair_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `load_pairs` and `open_pairs`, from the flags of `add_pair_options`."""
    score_range = args.score_range and tuple(args.score_range)
    return {"score_range": score_range, "columns": args.columns, **dialect_options(args)}


def example_reader(args: argparse.Namespace) -> Callable[[str], Any]:
    """Reads a file of pairs, or of classes if the flag of `add_classes` was given."""
    from hmlgsn_fast.data import load_classes, load_pairs

    if not args.classes:
        return partial(load_pairs, **pair_options(args))
    if args.columns or args.score_range:
        raise ValueError("--columns and --score-range describe pairs, not --classes")
    return partial(load_classes, columns=args.classes, **dialect_options(args))


def dialect_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("delimiter", "quoting", "header", "encoding")}


def add_table_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="(default: standard output)")
    parser.add_argument("--format", choices=tables.FORMATS, help="(default: by the file's name)")
    parser.add_argument(
        "--no-escape",
        action="store_true",
        help="write cells exactly, even those that a spreadsheet would run as formulas",
    )


def table_writer(args: argparse.Namespace, *, default: str) -> tables.Writer:
    """Writes as the flags of `add_table_output` ask; in the `default` format if they do not say."""
    return tables.writer(args.output, args.format, default=default, escape=not args.no_escape)


def open_input(args: argparse.Namespace, flag: str = "column") -> AbstractContextManager[Column]:
    """The texts that the arguments of `add_texts` give."""
    from hmlgsn_fast.data.texts import column_of_lines

    if bool(args.sentences) == bool(args.input):
        raise ValueError("give either sentences, each in quotes, or --input FILE")
    if args.input:
        return open_corpus(args.input, args, flag)
    if vars(args)[flag] is not None:
        raise ValueError(f"--{flag.replace('_', '-')} names a column of --input FILE")
    return nullcontext(column_of_lines(args.sentences))


@contextmanager
def open_corpus(path: str, args: argparse.Namespace, flag: str = "column") -> Iterator[Column]:
    """The column that `flag` names, or else the file's lines as a column."""
    from hmlgsn_fast.data import open_column, open_texts
    from hmlgsn_fast.data.texts import column_of_lines

    if (name := vars(args)[flag]) is not None:
        with open_column(path, name, **dialect_options(args)) as column:
            yield column
        return
    has_table = args.column is not None or vars(args).get("input_column") is not None
    if not has_table and (args.delimiter, args.quoting, args.header) != (None, None, None):
        raise ValueError("--delimiter, --quoting and --header describe a table; give --column too")
    if tables.format_of(path, "") in tables.TEXT_FORMATS:
        warnings.warn(
            f"{path} is named as a table, but each whole line is read as a text; "
            f"give --{flag.replace('_', '-')} NAME to read one column",
            stacklevel=2,
        )
    with open_texts(path, encoding=args.encoding) as lines:
        yield column_of_lines(lines)


def load_model(args: argparse.Namespace) -> SentenceSimilarity:
    """The model that the flags of `add_inference` ask for."""
    from hmlgsn_fast.similarity import SentenceSimilarity

    return SentenceSimilarity.load(args.model, device=args.device, precision=args.precision)


def load_encoder(args: argparse.Namespace) -> Encoder:
    from hmlgsn_fast.model.encoder import Encoder
    from hmlgsn_fast.model.parts import load_model

    return Encoder.on(args.device, load_model(args.model, args.precision))


def protect_inputs(output: str | None, *inputs: str | None, model: str | None) -> None:
    """Raise if `output` is, under any name, one of `inputs` or a file of the model."""
    if output is None or not as_path(output).is_file():
        return
    files = [as_path(model) / name for name in model_files(as_path(model))] if model else []
    for source in filter(None, [*inputs, *files]):
        with suppress(OSError):
            status = os.fstat(0) if source == "-" else as_path(source).stat()
            if os.path.samestat(status, as_path(output).stat()):
                raise ValueError(f"{output} is also an input; choose another name for the output")


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
