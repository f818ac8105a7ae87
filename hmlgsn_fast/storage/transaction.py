"""Replacing several files of a folder as one step, and leaving its other files alone.

New files are written in STAGING, which one rename turns into COMMITTED. From then on readers use
COMMITTED, while its files are linked into the folder one by one; then it is removed. A writer that
dies before the rename leaves the old files. One that dies after it leaves the new ones, and the
next writer finishes its work.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hmlgsn_fast._support.files import sync

STAGING = ".hmlgsn-staging"
COMMITTED = ".hmlgsn-committed"


@contextmanager
def reading(folder: Path) -> Iterator[Path]:
    """The place that holds the last complete set of files. Writers wait for the block to end."""
    with _locked(folder, shared=True):
        yield folder / COMMITTED if (folder / COMMITTED).is_dir() else folder


@contextmanager
def writing(folder: Path, owned: Callable[[Path], set[str]]) -> Iterator[Path]:
    """An empty folder whose files replace the set `owned(folder)` if the block ends well."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    staging = folder / STAGING
    with _locked(folder, shared=False):
        try:
            _publish(folder, owned)
            staging.mkdir()
            yield staging
            for path in (*staging.iterdir(), staging):
                sync(path)
            os.rename(staging, folder / COMMITTED)
            sync(folder)
            _publish(folder, owned)
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    folder.rmdir()
            raise


def _publish(folder: Path, owned: Callable[[Path], set[str]]) -> None:
    """Bring the committed files, if any, into the folder. Safe to repeat from any point."""
    staging, committed = folder / STAGING, folder / COMMITTED
    shutil.rmtree(staging, ignore_errors=True)
    if not committed.is_dir():
        return
    names = sorted(os.listdir(committed))
    for name in owned(folder).difference(names):
        (folder / name).unlink(missing_ok=True)
    staging.mkdir()
    for name in names:
        try:
            os.link(committed / name, staging / name)
        except OSError:  # A file system without hard links.
            shutil.copyfile(committed / name, staging / name)
            sync(staging / name)
        os.replace(staging / name, folder / name)
    sync(folder)
    shutil.rmtree(staging)
    os.rename(committed, staging)
    shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _locked(folder: Path, *, shared: bool) -> Iterator[None]:
    """No lock file goes in the folder, since a reader may not be able to write there."""
    if sys.platform == "win32":  # which cannot lock a folder
        from filelock import FileLock

        with FileLock(Path(tempfile.gettempdir(), f"hmlgsn-{folder.stat().st_ino}.lock")):
            yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
