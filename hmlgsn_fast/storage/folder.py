"""The model folder: safetensors and JSON, never pickle. docs/model-format.md describes it."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from hmlgsn_fast._support.arrays import Files, map_arrays, write_arrays
from hmlgsn_fast._support.files import StrPath, as_path
from hmlgsn_fast._support.hub import fetch
from hmlgsn_fast.storage import transaction
from hmlgsn_fast.storage.manifest import (
    MANIFEST,
    model_files,
    read_manifest,
    verify_files,
    write_manifest,
)

BUNDLED = Path(__file__).parents[1] / "bundled"
# A name's weights never change once released.
DEFAULT_MODEL = "en-small"
BUNDLED_NAMES = (DEFAULT_MODEL, "en-first")
NETWORK = "network.safetensors"
ROUTER = "router.safetensors"
NOTICE = "NOTICE"
_HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>\S+))?")


class StoredModel(NamedTuple):
    """A model as its folder holds it, in JSON values and NumPy arrays alone."""

    manifest: dict[str, Any]
    files: Files


def write_folder(model: StoredModel, folder: StrPath, notice: bytes | None = None) -> None:
    """Write a model, or replace the one in `folder`, as one step. Other files there are kept.

    The manifest does not list the `notice`, so that its owner can add to it.
    """
    folder = as_path(folder)
    check_destination(folder)
    try:
        with transaction.writing(folder, model_files) as staging:
            for name, arrays in model.files.items():
                write_arrays(staging / name, arrays)
            write_manifest(staging, model.manifest)
            _refuse_foreign_files(folder, os.listdir(staging))
            if notice is not None:
                (staging / _name_for_notice(folder, notice)).write_bytes(notice)
    except OSError as error:
        if error.errno:
            error.filename = str(folder)
        raise


def read_folder(folder: Path) -> StoredModel:
    """The arrays are memory-mapped, and outlive any later save in the folder."""
    with transaction.reading(folder) as current:
        manifest = read_manifest(current)
        verify_files(current, manifest)
        names = [name for name in manifest.pop("files") if name.endswith(".safetensors")]
        files = {name: map_arrays(current / name, replaceable=True)[0] for name in names}
        return StoredModel(manifest, files)


def check_destination(folder: StrPath) -> None:
    """Raise now if a model could not be saved in `folder`, before long work is done for it."""
    folder = as_path(folder)
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise NotADirectoryError(f"{existing} is a file, but a model is saved as a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise PermissionError(f"{existing} is not writable; save the model somewhere else")
    _refuse_foreign_files(folder, [NETWORK])


def holds_model(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / transaction.COMMITTED).is_dir()


def locate_model(source: StrPath | None) -> Path:
    if source is None:
        return BUNDLED / DEFAULT_MODEL
    if source in BUNDLED_NAMES and not os.path.isdir(source):
        return BUNDLED / source
    name = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if name and not os.path.exists(name["owner"]):  # A slip in `runs/best` stays off the network.
        return _download(name["repository"], name["revision"], f"{source} is not a folder here")
    folder = as_path(source)
    if not folder.exists():
        raise FileNotFoundError(
            f"there is no model at {source}; give a model folder, a Hub name as owner/name, "
            f"or one of {', '.join(BUNDLED_NAMES)}"
        )
    if not folder.is_dir():
        raise NotADirectoryError(f"{source} is a file, but a model is a folder with {MANIFEST}")
    return folder


def _download(repository: str, revision: str | None, context: str) -> Path:
    """Fetch the manifest and the files that it lists into the Hub's cache; return their folder."""
    folder = fetch(repository, MANIFEST, context, revision).parent
    for file in read_manifest(folder)["files"]:
        # A snapshot is named for its commit, so a push in between cannot mix two models.
        fetch(repository, file, context, folder.name)
    return folder


def _name_for_notice(folder: Path, notice: bytes) -> str:
    """A NOTICE that says anything else is its owner's, and stays."""
    path = folder / NOTICE
    is_free = not os.path.lexists(path) or (path.is_file() and path.read_bytes() == notice)
    return NOTICE if is_free else f"{NOTICE}-hmlgsn_fast"


def _refuse_foreign_files(folder: Path, names: list[str]) -> None:
    """Raise if writing `names` would replace a file that is not a model's."""
    owned = model_files(folder)
    is_interrupted = (folder / transaction.COMMITTED).is_dir()
    is_damaged = owned == {MANIFEST} and (folder / MANIFEST).exists()
    if is_interrupted or is_damaged:
        return  # A model's folder, whose manifest cannot say which files are the model's.
    for name in sorted(set(names) - owned):
        if os.path.lexists(folder / name):
            raise FileExistsError(
                f"{folder / name} is not part of a model and would be replaced; "
                "move it, or save the model in another folder"
            )
