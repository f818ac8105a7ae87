"""Models of formats 1 to 3, in folders and in pickles."""

from typing import Any

import numpy as np

from hmlgsn_fast._support.arrays import Files

_ROUTER = "router.safetensors"
# That of format 4. A power of two, so that no label changes.
_CENTRE_SCALE = np.float32(16)


def upgraded(manifest: dict[str, Any], files: Files) -> tuple[dict[str, Any], Files]:
    """As the current format would hold the same model. The arguments are not changed."""
    if manifest["format_version"] >= 4:
        return manifest, files
    history = upgraded_history(dict(manifest["history"]))
    manifest = {"precision": "float32", "router": None, **manifest, "history": history}
    # A router of over 1,000 classes had its centres for weights, which give no probabilities.
    router = files.get(_ROUTER, {})
    if "weight" in router and np.array_equal(router["weight"], router.get("centres", [])):
        files = {**files, _ROUTER: {**router, "weight": router["weight"] * _CENTRE_SCALE}}
    return manifest, files


def upgraded_history(history: dict[str, Any]) -> dict[str, Any]:
    """Without the hashes of its training pairs, so that saving it again does not pass them on."""
    return {key: value for key, value in history.items() if key != "training_pair_hashes"}
