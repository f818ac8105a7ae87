"""A model folder's JSON file: its format version, and the size and checksum of each other file."""

import json
import re
from pathlib import Path
from typing import Any

from hmlgsn_fast.storage.checksums import has_checksum, sha256_of

MANIFEST = "hmlgsn.json"
FORMAT_VERSION = 4
MAX_MANIFEST_BYTES = 16 << 20

# No separators: a manifest cannot point outside its folder.
_FILE_NAME = re.compile(r"\w[\w.-]*\.(safetensors|json)")


def damaged(folder: Path, cause: object) -> ValueError:
    return ValueError(f"the model in {folder} is damaged: {cause}; copy or save it again")


def write_manifest(folder: Path, fields: dict[str, Any]) -> None:
    """Describe the files now in `folder`, along with `fields`."""
    files = {
        path.name: {"bytes": path.stat().st_size, "sha256": sha256_of(path)}
        for path in sorted(folder.iterdir())
    }
    manifest = {**fields, "files": files}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest, of a version that this code reads, and with safe file names."""
    path = folder / MANIFEST
    if not path.is_file():
        raise ValueError(
            f"{folder} is not a model: it has no {MANIFEST}; "
            "give a folder written by `hmlgsn train` or `save`"
        )
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise damaged(folder, f"{MANIFEST} is larger than {MAX_MANIFEST_BYTES >> 20} MiB")
    try:
        manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(folder, f"{MANIFEST} is not JSON ({error})") from None

    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1:
        raise damaged(folder, f"{MANIFEST} has no valid format_version")
    check_version(manifest, f"the model in {folder}")
    files = manifest.get("files")
    if not isinstance(files, dict) or not all(
        _FILE_NAME.fullmatch(name) and isinstance(entry, dict) for name, entry in files.items()
    ):
        raise damaged(folder, f"{MANIFEST} has no valid list of files")
    return dict(manifest)


def check_version(fields: dict[str, Any], what: object, newest: int = FORMAT_VERSION) -> None:
    if fields["format_version"] > newest:
        raise ValueError(
            f"{what} has format version {fields['format_version']}, which is newer than the "
            f"{newest} that this release reads; upgrade hmlgsn-fast"
        )


def verify_files(folder: Path, manifest: dict[str, Any]) -> None:
    for name, entry in manifest["files"].items():
        path = folder / name
        if not path.is_file():
            raise damaged(folder, f"{name} is missing")
        size = path.stat().st_size
        if size != entry.get("bytes"):
            raise damaged(folder, f"{name} has {size} bytes, not {entry.get('bytes')}")
        if not has_checksum(path, entry.get("sha256")):
            raise damaged(folder, f"{name} does not match its checksum")


def model_files(folder: Path) -> set[str]:
    """The names of the files in `folder` that are known to belong to a model."""
    try:
        return {MANIFEST, *read_manifest(folder)["files"]}
    except ValueError:
        return {MANIFEST}
