"""The `hmlgsn` program.

A command is a module with `add_arguments(parser)` and `run(args)`. Heavy imports go inside `run`,
so that `--help` loads neither torch nor NumPy.
"""

import argparse
import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

from hmlgsn_fast import __version__
from hmlgsn_fast.cli.terminal import report, reporting

COMMANDS = {
    "score": "score two sentences, or a file of pairs",
    "encode": "turn sentences into vectors",
    "search": "find the nearest sentences in a corpus",
    "dedupe": "find, or drop, texts that repeat an earlier one",
    "predict": "give each text a class, from a model trained on classes",
    "explain": "compare two sentences word by word",
    "train": "train a model on pairs, triplets or classes",
    "evaluate": "compare a model's scores, or classes, with labels",
    "export": "write a model's network as ONNX",
    "info": "show the backends, the instruction set and the model",
    "bench": "time a layer against the same model in torch",
    "check": "test the kernels against the reference on this machine",
}
BAD_INPUT = 2
INTERRUPTED = 128 + signal.SIGINT
# Windows never delivers SIGTERM. Its request to stop is Ctrl-Break.
_TERMINATE = getattr(signal, "SIGBREAK", signal.SIGTERM)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale has every character.
    try:
        args = _parse(sys.argv[1:] if argv is None else list(argv))
        with reporting(quiet=args.quiet), _unwinding_on_sigterm():
            args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        report("interrupted")
        return INTERRUPTED
    except (ValueError, OSError, ImportError, MemoryError) as error:
        if _is_closed_pipe(error):
            _discard_stdout()
            return 0
        report(f"hmlgsn: error: {_describe(error)}")
        try:
            sys.stdout.flush()
        except OSError:
            _discard_stdout()
        return BAD_INPUT
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="hmlgsn", description="Fast sentence similarity with an HM-LGSN.")
    parser.add_argument("--version", action="version", version=f"hmlgsn {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        # No abbreviations: a later option could make one that scripts rely on ambiguous.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            module = import_module(f"hmlgsn_fast.cli.{name}")
            module.add_arguments(command)
            command.add_argument(
                "-q", "--quiet", action="store_true", help="show no progress, only warnings"
            )
            command.set_defaults(run=module.run)
            return command.parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def _is_closed_pipe(error: BaseException) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.filename is None:
        return error.errno in (errno.EPIPE, errno.EINVAL)  # its C library reports either
    return isinstance(error, BrokenPipeError)


def _discard_stdout() -> None:
    """Python flushes standard output at exit, and would report the same failure again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Treat `kill` as Ctrl-C, so that partial files are removed and training saves its state."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(_TERMINATE, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(_TERMINATE, previous)
