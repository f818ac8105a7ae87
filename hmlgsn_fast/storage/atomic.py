"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_file(path: StrPath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a folder; give the name of a file")
    if os.path.exists(path) and not os.path.isfile(path):
        # /dev/null or a named pipe is written to, never replaced.
        with open(path, "wb") as file:
            yield file
        return

    target = Path(path).resolve()  # Through a link, so that the link survives.
    partial = target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
        sync(partial)
        os.replace(partial, target)
        sync(target.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial), partial):
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def refuse_overwriting(output: StrPath | None, inputs: Iterable[StrPath | None]) -> None:
    """Raise if `output` is one of `inputs` under any name. The input "-" is standard input."""
    if output is None or not os.path.isfile(output):
        return
    for source in filter(None, inputs):
        with suppress(OSError):
            status = os.fstat(0) if source == "-" else os.stat(os.path.expanduser(source))
            if os.path.samestat(status, os.stat(output)):
                raise ValueError(f"{output} is also an input; choose another name for the output")


def sync(path: Path) -> None:
    """Push a file's bytes, or a folder's entries, to the disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not path.is_dir():  # Some file systems cannot sync a folder.
            raise
