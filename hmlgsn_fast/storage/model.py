"""The model folder: safetensors and JSON, never pickle. docs/model-format.md describes it."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from hmlgsn_fast.calibration import Calibration
from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.parts import ModelParts
from hmlgsn_fast.storage import hub, transaction
from hmlgsn_fast.storage.atomic import StrPath
from hmlgsn_fast.storage.manifest import (
    MANIFEST,
    damaged,
    model_files,
    read_manifest,
    verify_files,
    write_manifest,
)
from hmlgsn_fast.text.lexicon import Lexicon

BUNDLED = Path(__file__).parents[1] / "bundled"
NETWORK = "network.safetensors"


def save_model(parts: ModelParts, folder: StrPath) -> None:
    """Write a model, or replace the one in `folder`, as one step. Other files there are kept."""
    folder = Path(folder)
    check_destination(folder)
    weights = {
        name: tensor.detach().to("cpu", torch.float32).contiguous().clone()
        for name, tensor in parts.network.state_dict().items()
    }
    if broken := _first_non_finite(weights):
        raise ValueError(f"the model was not saved: {broken} holds NaN or infinity")
    try:
        with transaction.writing(folder, model_files) as staging:
            (staging / NETWORK).write_bytes(safetensors.torch.save(weights))
            fields = {
                "network": asdict(parts.network.config),
                "lexicon": parts.lexicon.save(staging),
                "calibration": None if parts.calibration is None else parts.calibration.to_dict(),
                "score_range": [float(bound) for bound in parts.score_range],
                "history": parts.history,
            }
            write_manifest(staging, fields)
            _refuse_foreign_files(folder, os.listdir(staging))
    except SafetensorError as error:
        raise OSError(f"the model was not saved in {folder}: {error}") from error
    except OSError as error:
        if error.errno:
            error.filename = str(folder)
        raise


def check_destination(folder: StrPath) -> None:
    """Raise now if a model could not be saved in `folder`, before long work is done for it."""
    folder = Path(folder)
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise NotADirectoryError(f"{existing} is a file, but a model is saved as a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise PermissionError(f"{existing} is not writable; save the model somewhere else")
    _refuse_foreign_files(folder, [NETWORK])


def load_model(source: StrPath | None = None) -> ModelParts:
    """The model in a folder or on the Hub, or the bundled one: on the CPU, in eval mode."""
    with transaction.reading(locate_model(source)) as folder:
        manifest = read_manifest(folder)
        verify_files(folder, manifest)
        try:
            return _assemble(folder, manifest)
        except KeyError as error:
            raise damaged(folder, f"{MANIFEST} lacks {error}") from error
        except (ValueError, TypeError, AttributeError, ArithmeticError, SafetensorError) as error:
            raise ValueError(f"the model in {folder} cannot be loaded: {error}") from error


def locate_model(source: StrPath | None) -> Path:
    if source is None:
        return BUNDLED
    if hub.is_hub_name(source):
        return hub.download_model(str(source))
    folder = Path(source).expanduser()
    if not folder.exists():
        raise FileNotFoundError(
            f"there is no model at {source}; give a model folder, or a Hub name as owner/name"
        )
    if not folder.is_dir():
        raise NotADirectoryError(f"{source} is a file, but a model is a folder with {MANIFEST}")
    return folder


def _assemble(folder: Path, manifest: dict[str, Any]) -> ModelParts:
    network = _load_network(folder / NETWORK, manifest["network"])
    lexicon = Lexicon.load(folder, manifest["lexicon"])
    if lexicon.dim != network.config.input_size:
        raise ValueError(
            f"its word vectors are {lexicon.dim} wide, "
            f"but its network takes {network.config.input_size}"
        )
    curve = manifest["calibration"]
    low, high = map(float, manifest["score_range"])
    if not low < high:
        raise ValueError(f"its score_range runs from {low} to {high}")
    calibration = None if curve is None else Calibration.from_dict(curve)
    return ModelParts(network, lexicon, calibration, (low, high), dict(manifest["history"]))


def _load_network(path: Path, config: dict[str, Any]) -> HMLGSN:
    weights = safetensors.torch.load(path.read_bytes())
    if broken := _first_non_finite(weights):
        raise ValueError(f"{broken} holds NaN or infinity")
    # On the meta device, sizes that the manifest only claims take no memory, and initialisation
    # draws nothing from the caller's random state.
    try:
        with torch.device("meta"):
            network = HMLGSN(**config)
    except RuntimeError as error:
        raise ValueError(f"its network cannot be built from {config}") from error
    expected = {name: list(tensor.shape) for name, tensor in network.state_dict().items()}
    found = {name: list(tensor.shape) for name, tensor in weights.items()}
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            raise ValueError(
                f"{name} is {found.get(name, 'absent')} in {NETWORK}, "
                f"but {expected.get(name, 'absent')} by {MANIFEST}"
            )
    copies = {name: tensor.to(torch.float32, copy=True) for name, tensor in weights.items()}
    network.load_state_dict(copies, assign=True)
    return network.eval()


def _first_non_finite(weights: dict[str, torch.Tensor]) -> str | None:
    return next((name for name, tensor in weights.items() if not tensor.isfinite().all()), None)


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
