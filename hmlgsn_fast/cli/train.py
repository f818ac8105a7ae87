"""`hmlgsn train`."""

import argparse
import json
import tomllib
from pathlib import Path
from typing import Any

from hmlgsn_fast._support import torchrun
from hmlgsn_fast.cli import options, sharding

RECIPES = Path(__file__).parents[1] / "training" / "recipes"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = sorted(path.stem for path in RECIPES.glob("*.toml"))
    parser.epilog = f"The recipes are files to copy and edit, in {RECIPES}."
    parser.add_argument("files", nargs="+", metavar="TRAIN", help="files of pairs or triplets")
    options.add_classes(parser, of="TRAIN and --dev")
    parser.add_argument("--out", required=True, metavar="FOLDER", help="where to save the model")
    parser.add_argument(
        "--dev",
        metavar="FILE",
        help="examples to choose the best epoch on (default: a tenth of TRAIN)",
    )
    parser.add_argument(
        "--recipe",
        metavar="NAME",
        help=f"a TOML file, or one of {', '.join(names)} "
        "(default: distilled with --teacher, tuned with --vectors, ranking for classes "
        "and matches, else fine-tune)",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="TABLE.KEY=VALUE",
        help="change one setting of the recipe, such as network.cell=lstm; may be repeated",
    )
    parser.add_argument(
        "--epochs", type=options.positive_int, metavar="N", help="short for --set training.epochs=N"
    )
    parser.add_argument(
        "--vectors", metavar="FILE", help="word vectors (default: WordLlama's table of word pieces)"
    )
    parser.add_argument(
        "--start",
        "--model",
        metavar="MODEL",
        help="a model to continue from: en-small (the default), a folder, or the non-commercial "
        "en-first; under torchrun write --model",
    )
    parser.add_argument(
        "--pretrain", nargs="+", default=[], metavar="FILE", help="pairs to train on first"
    )
    parser.add_argument("--teacher", metavar="NAME", help="a sentence-transformers model to distil")
    parser.add_argument(
        "--unlabelled",
        metavar="FILE",
        help="more texts for the teacher to explain: a text a line, or a table",
    )
    parser.add_argument(
        "--unlabelled-column",
        action="append",
        metavar="NAME",
        help="read --unlabelled as a table, with the texts in this column",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--resume", action="store_true", help="go on with the unfinished run in --out"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace the model or the unfinished run in --out"
    )
    options.add_device(parser)
    options.add_pair_options(parser)


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.data import load_pairs
    from hmlgsn_fast.model.parts import load_model
    from hmlgsn_fast.text.vectors import load_vectors
    from hmlgsn_fast.training import train

    sharding.refuse_shared_streams(
        *args.files, *args.pretrain, args.dev, args.vectors, args.unlabelled
    )
    settings = dict(args.set) | ({"training.epochs": args.epochs} if args.epochs else {})
    load = options.example_reader(args)
    parts = train(
        list(map(load, args.files)),
        None if args.dev is None else load(args.dev),
        recipe=args.recipe,
        settings=settings,
        start=None if args.start is None else load_model(args.start),
        vectors=None if args.vectors is None else load_vectors(args.vectors),
        pretrain=[load_pairs(path, **options.pair_options(args)) for path in args.pretrain],
        teacher=args.teacher,
        unlabelled=_unlabelled(args),
        seed=args.seed,
        out=args.out,
        resume=args.resume,
        overwrite=args.overwrite,
        device=args.device,
        progress=not args.quiet,
    )
    if torchrun.rank() == 0:
        print(json.dumps({"model": args.out, "dev": parts.history["dev"]}))


def _unlabelled(args: argparse.Namespace) -> list[str] | None:
    from hmlgsn_fast.training import unlabelled

    if args.unlabelled is None:
        if args.unlabelled_column:
            raise ValueError("--unlabelled-column names a column of --unlabelled FILE")
        return None
    if not args.unlabelled_column:
        return unlabelled.read(args.unlabelled, args.encoding)
    with options.open_corpus(args.unlabelled, args, "unlabelled_column") as column:
        return unlabelled.read(column.texts)


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or "." not in key:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form training.batch_size=64")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value  # a bare word, as the shell leaves "lstm"
