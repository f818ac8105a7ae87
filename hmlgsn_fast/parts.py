"""What a model is made of: the one value that training, storage and inference hand around."""

from __future__ import annotations

import hashlib
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from hmlgsn_fast.calibration import Calibration
    from hmlgsn_fast.nn import HMLGSN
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
