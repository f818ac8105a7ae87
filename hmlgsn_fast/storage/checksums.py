"""Checksums of files. Hashing a large one costs more than the rest of start-up, so it is kept."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from hmlgsn_fast._support.files import cache_folder

REMEMBERED_FROM_BYTES = 64 << 20


def sha256_of(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_checksum(path: Path, sha256: object) -> bool:
    status = path.stat()
    if status.st_size < REMEMBERED_FROM_BYTES:
        return sha256_of(path) == sha256
    record = cache_folder() / "verified" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    # The change time catches an edit that keeps the size and restores the modification time.
    stamp = repr((sha256, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    with suppress(OSError):
        if record.read_bytes() == stamp.encode():
            return True
    if sha256_of(path) != sha256:
        return False
    with suppress(OSError):  # With no cache, it is hashed at every load.
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_bytes(stamp.encode())
    return True
