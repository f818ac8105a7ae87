"""Models on the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from pathlib import Path

from hmlgsn_fast._support.hub import fetch
from hmlgsn_fast.storage.manifest import MANIFEST, read_manifest

_HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>\S+))?")


def is_hub_name(source: object) -> bool:
    """Whether this is `owner/name[@revision]`. A slip in `runs/best` stays off the network."""
    match = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    return match is not None and not os.path.exists(match["owner"])


def download_model(name: str) -> Path:
    """Fetch the manifest and the files that it lists into the Hub's cache; return their folder."""
    repository, _, revision = name.partition("@")
    context = f"{name} is not a folder here"
    folder = fetch(repository, MANIFEST, context, revision or None).parent
    for file in read_manifest(folder)["files"]:
        # A snapshot is named for its commit, so a push in between cannot mix two models.
        fetch(repository, file, context, folder.name)
    return folder
