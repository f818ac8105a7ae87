"""Large vector files, parsed once and then memory-mapped: one entry for each source file."""

import hashlib
import logging
import os
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hmlgsn_fast._support.arrays import map_arrays, write_arrays
from hmlgsn_fast._support.files import cache_folder
from hmlgsn_fast.text.vectors.table import VectorTable
from hmlgsn_fast.text.vectors.table_builder import MAPPED_FROM_BYTES, Parsed

_LAYOUT_VERSION = 2

logger = logging.getLogger(__name__)


def cached(source: Path, parse: Callable[[Path], Parsed]) -> Parsed:
    """Return what `parse` makes of a file, which it reads only once if the table is large."""
    name = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:32]
    entry = cache_folder() / f"{name}.safetensors"
    # The change time catches an edit that keeps the size and restores the modification time.
    status = source.stat()
    stamp = f"{_LAYOUT_VERSION} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    if found := _read(entry, stamp):
        return found
    table, anomalies = parse(source)
    if sum(array.nbytes for array in table.arrays().values()) < MAPPED_FROM_BYTES:
        return table, anomalies
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        # Atomically, since other processes may be reading the same file.
        with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            partial = Path(scratch, entry.name)
            write_arrays(partial, table.arrays(), {"stamp": stamp, "anomalies": anomalies})
            partial.replace(entry)
        logger.info("vectors cached in %s", entry)
    except OSError as error:
        warnings.warn(
            f"{source} will be parsed again at every load, as it cannot be cached ({error}); "
            "set HMLGSN_CACHE to a folder with room",
            stacklevel=3,
        )
    return _read(entry, stamp) or (table, anomalies)


def _read(entry: Path, stamp: str) -> Parsed | None:
    """Return None if the entry is absent, stale or damaged."""
    with suppress(OSError, ValueError):
        arrays, metadata = map_arrays(entry)
        if metadata.get("stamp") == stamp:
            return VectorTable.from_arrays(arrays), metadata.get("anomalies", "")
    return None
