"""Named arrays. Their files are read as memory maps, where safetensors' own reader would copy."""

import hashlib
import json
import mmap
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from hmlgsn_fast._support.files import WINDOWS, sync

Arrays = Mapping[str, NDArray[Any]]
Files = dict[str, Arrays]  # by file name

_DTYPES = {
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "I8": "i1",
    "U8": "u1",
    "I32": "<i4",
    "I64": "<i8",
}


def write_arrays(path: Path, arrays: Arrays, metadata: dict[str, str] | None = None) -> None:
    try:
        save_file({name: np.ascontiguousarray(a) for name, a in arrays.items()}, path, metadata)
    except SafetensorError as error:
        raise OSError(f"cannot write {path}: {error}") from error
    # The library makes the file private; a model should be as readable as its folder.
    path.chmod(path.parent.stat().st_mode & 0o666)
    sync(path)
    # Linux caches a fresh file in pieces of up to 2 MB, and maps a whole piece for each row that is
    # touched. Read again from disk, it comes in small ones.
    if hasattr(os, "posix_fadvise"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def map_arrays(path: Path, *, replaceable: bool = False) -> tuple[Arrays, dict[str, str]]:
    """Return read-only views of a file's arrays, and its metadata.

    Windows cannot replace a file while it is mapped, so there a `replaceable` one is read whole.
    """
    with path.open("rb") as file:
        try:
            with safe_open(path, framework="numpy") as checked:  # checks every size and offset
                metadata = checked.metadata() or {}
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged: {error}") from error
        is_copied = replaceable and WINDOWS
        data = file.read() if is_copied else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:start])
    entries.pop("__metadata__", None)
    arrays: dict[str, NDArray[Any]] = {}
    for name, entry in entries.items():
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{path} is damaged: {name!r} is of type {entry['dtype']}")
        offset = start + entry["data_offsets"][0]
        arrays[name] = np.ndarray(entry["shape"], _DTYPES[entry["dtype"]], data, offset)
    return arrays, metadata


def digest(arrays: Arrays) -> bytes:
    """Return a SHA-256 of the arrays' names, shapes and values."""
    sha256 = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        sha256.update(f"{name}{array.shape}".encode())
        sha256.update(np.ascontiguousarray(array).data)
    return sha256.digest()


def require(arrays: Arrays, name: str, dtype: type, *shape: int | None) -> NDArray[Any]:
    """Return `arrays[name]` if it has this type and shape, in which None is any size."""
    array = arrays.get(name)
    if (
        array is None
        or array.dtype != dtype
        or array.ndim != len(shape)
        or any(wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(f"the array {name!r} is missing, or of the wrong type or shape")
    return array


def shapes_of(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: list(array.shape) for name, array in arrays.items()}


def first_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    return min((name for name in {*one, *other} if one.get(name) != other.get(name)), default=None)
