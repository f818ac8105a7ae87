"""What a model is made of, and its conversion to and from the stored format."""

from __future__ import annotations

import hashlib
import math
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from hmlgsn_fast._support.files import StrPath
from hmlgsn_fast.inference import weights
from hmlgsn_fast.inference.calibration import Calibration
from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.storage.folder import NETWORK, StoredModel, locate_model, read_folder, write_folder
from hmlgsn_fast.storage.manifest import FORMAT_VERSION, MANIFEST, damaged
from hmlgsn_fast.text.lexicon import Lexicon


@dataclass
class ModelParts:
    network: HMLGSN
    lexicon: Lexicon
    calibration: Calibration | None = None
    # The scale of the training labels. Scores are always in 0..1.
    score_range: tuple[float, float] = (0.0, 1.0)
    # How the model was made, as plain JSON values. Inference never reads it.
    history: dict[str, Any] = field(default_factory=dict)

    def copy(self) -> Self:
        """Parts that can be trained apart from these. The immutable ones are shared."""
        return replace(self, network=deepcopy(self.network), history=deepcopy(self.history))

    def fingerprint(self) -> str:
        """A checksum of what decides a text's vector. Saved vectors hold it: keep it stable."""
        config = self.network.config
        digest = hashlib.sha256(f"{self.lexicon.fingerprint} {config.pooling}".encode())
        for name, tensor in sorted(self.network.state_dict().items()):
            digest.update(f"{name} {list(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().float().numpy().astype("<f4").tobytes())
        return digest.hexdigest()

    def is_stored_exactly(self) -> bool:
        return weights.round_trips(self.network)

    def to_stored(self) -> StoredModel:
        """Raises a ValueError if the result would not load as this model."""
        lexicon, files = self.lexicon.to_stored()
        manifest = {
            "format_version": FORMAT_VERSION,
            "network": asdict(self.network.config),
            "lexicon": lexicon,
            "calibration": None if self.calibration is None else self.calibration.to_dict(),
            "score_range": [float(bound) for bound in self.score_range],
            "history": self.history,
        }
        return StoredModel(manifest, {NETWORK: weights.to_arrays(self.network), **files})

    @classmethod
    def from_stored(cls, stored: StoredModel) -> Self:
        manifest, files = stored
        network = weights.to_network(files[NETWORK], manifest["network"])
        lexicon = Lexicon.from_stored(manifest["lexicon"], files)
        if lexicon.dim != network.config.input_size:
            raise ValueError(
                f"its word vectors are {lexicon.dim} wide, "
                f"but its network takes {network.config.input_size}"
            )
        knots = manifest["calibration"]
        low, high = map(float, manifest["score_range"])
        if not 0 < high - low < math.inf:
            raise ValueError(f"its score_range runs from {low} to {high}")
        calibration = None if knots is None else Calibration.from_dict(knots)
        return cls(network, lexicon, calibration, (low, high), dict(manifest["history"]))


def save_model(parts: ModelParts, folder: StrPath) -> None:
    """Write a model, or replace the one in `folder`, as one step. Other files there are kept."""
    try:
        stored = parts.to_stored()
    except ValueError as error:
        raise ValueError(f"the model was not saved: {error}") from None
    write_folder(stored, folder)


def load_model(source: StrPath | None = None) -> ModelParts:
    """The model in a folder or on the Hub, or the bundled one: on the CPU, in eval mode."""
    folder = locate_model(source)
    stored = read_folder(folder)
    try:
        return ModelParts.from_stored(stored)
    except KeyError as error:
        raise damaged(folder, f"{MANIFEST} lacks {error}") from error
    except (ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"the model in {folder} cannot be loaded: {error}") from error
