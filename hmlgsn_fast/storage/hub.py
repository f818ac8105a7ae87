"""Models on the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from pathlib import Path

from hmlgsn_fast._support.optional import import_optional
from hmlgsn_fast.storage.manifest import MANIFEST, read_manifest

_HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>\S+))?")


def is_hub_name(source: object) -> bool:
    """Whether this is `owner/name[@revision]`. A slip in `runs/best` stays off the network."""
    match = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    return match is not None and not os.path.exists(match["owner"])


def download_model(name: str) -> Path:
    """Fetch the manifest and the files that it lists into the Hub's cache; return their folder."""
    client = import_optional("huggingface_hub", extra="hub", purpose=f"fetching {name}")
    repository, _, revision = name.partition("@")
    try:
        folder = Path(
            client.hf_hub_download(repository, MANIFEST, revision=revision or None)
        ).parent
        for file in read_manifest(folder)["files"]:
            # A snapshot is named for its commit, so a push in between cannot mix two models.
            client.hf_hub_download(repository, file, revision=folder.name)
    except ValueError:
        raise
    except Exception as error:  # The client's HTTP errors have no common base across releases.
        cause = str(error).strip().partition("\n")[0]
        raise OSError(
            f"{name} is not a folder here, and could not be fetched from the Hugging Face Hub: "
            f"{cause}"
        ) from error
    return folder
