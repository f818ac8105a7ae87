"""Path arguments, and files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

WINDOWS = os.name == "nt"

StrPath = str | os.PathLike[str]


def as_path(path: StrPath) -> Path:
    """Every path argument goes through here: a leading `~` is the home folder, as in a shell."""
    return Path(os.path.expanduser(path))


def cache_folder() -> Path:
    from platformdirs import user_cache_dir

    return as_path(os.environ.get("HMLGSN_CACHE") or user_cache_dir("hmlgsn_fast", appauthor=False))


@contextmanager
def atomic_file(path: StrPath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    path = as_path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of a file")
    if path.exists() and not path.is_file():
        # /dev/null or a named pipe is written to, never replaced.
        with open(path, "wb") as file:
            yield file
        return

    target = path.resolve()  # Through a link, so that the link survives.
    partial = target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb") as file:
            if target.exists() and not WINDOWS:  # which could not remove a read-only `partial`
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


def sync(path: Path) -> None:
    """Push a file's bytes, or a folder's entries, to the disk."""
    try:
        descriptor = os.open(path, os.O_RDWR if WINDOWS else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not path.is_dir():  # Some file systems cannot sync a folder.
            raise
