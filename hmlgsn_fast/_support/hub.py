"""Files from the Hugging Face Hub."""

from pathlib import Path
from typing import Any


def fetch(
    repository: str, name: str, context: str, revision: str | None = None, **options: Any
) -> Path:
    """Download a file, by default into the Hub's cache. An error begins with `context`."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, revision=revision, **options))
    except Exception as error:  # The client's HTTP errors have no common base across releases.
        cause = str(error).strip().partition("\n")[0]
        raise OSError(
            f"{context}, and could not be fetched from the Hugging Face Hub: {cause}"
        ) from error
