"""Large vector files, parsed once and then memory-mapped: one entry for each source file."""

import hashlib
import logging
import os
import tempfile
from pathlib import Path

from platformdirs import user_cache_dir

from hmlgsn_fast._support.arrays import map_arrays, write_arrays
from hmlgsn_fast._support.files import as_path
from hmlgsn_fast.text.vectors.table import VectorTable

_LAYOUT_VERSION = 2

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    return as_path(os.environ.get("HMLGSN_CACHE") or user_cache_dir("hmlgsn_fast", appauthor=False))


class CacheEntry:
    def __init__(self, source: Path) -> None:
        name = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:32]
        self.path = cache_folder() / f"{name}.safetensors"
        # The change time catches an edit that keeps the size and restores the modification time.
        status = source.stat()
        self._stamp = (
            f"{_LAYOUT_VERSION} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        )

    def read(self) -> tuple[VectorTable, str] | None:
        """Return the table and its anomalies, or None if the entry is absent, stale or damaged."""
        try:
            arrays, metadata = map_arrays(self.path)
            if metadata.get("stamp") != self._stamp:
                return None
            return VectorTable.from_arrays(arrays), metadata.get("anomalies", "")
        except (OSError, ValueError):
            return None

    def write(self, table: VectorTable, anomalies: str) -> None:
        """Write atomically, since other processes may be reading the same file."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.path.parent) as scratch:
            partial = Path(scratch, self.path.name)
            write_arrays(partial, table.arrays(), {"stamp": self._stamp, "anomalies": anomalies})
            partial.replace(self.path)
        logger.info("vectors cached in %s", self.path)
