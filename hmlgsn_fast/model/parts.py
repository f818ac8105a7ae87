"""What a model is made of, and its conversion to and from the stored format."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hmlgsn_fast._support.arrays import Arrays, first_difference, shapes_of
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast._support.files import StrPath
from hmlgsn_fast._support.lazy import lazy
from hmlgsn_fast.config import NetworkConfig
from hmlgsn_fast.inference.calibration import Calibration
from hmlgsn_fast.inference.folded import PRECISIONS
from hmlgsn_fast.inference.router import Router
from hmlgsn_fast.migrations import models as migrations
from hmlgsn_fast.model import terms
from hmlgsn_fast.storage.folder import (
    BUNDLED,
    BUNDLED_NAMES,
    NETWORK,
    ROUTER,
    StoredModel,
    locate_model,
    read_folder,
    write_folder,
)
from hmlgsn_fast.storage.manifest import FORMAT_VERSION, MANIFEST, damaged
from hmlgsn_fast.text.lexicon import Lexicon

if TYPE_CHECKING:
    from hmlgsn_fast.nn import HMLGSN


@dataclass
class ModelParts:
    """A loaded model has only `stored_weights` until its `network` is first used."""

    network: HMLGSN
    lexicon: Lexicon
    calibration: Calibration | None = None
    # The scale of the training labels. Scores are always in 0..1.
    score_range: tuple[float, float] = (0.0, 1.0)
    # How the model was made, as plain JSON values. Inference never reads it.
    history: dict[str, Any] = field(default_factory=dict)
    # Of folded inference.
    precision: str = "float32"
    router: Router | None = None
    # Hashes of the pairs that this process trained it on. They would confirm a guess at a pair, so
    # they are neither saved nor pickled.
    seen_pairs: frozenset[bytes] = field(default=frozenset(), repr=False)

    if not TYPE_CHECKING:

        @lazy
        def network(self):
            from hmlgsn_fast.model import weights

            return weights.to_network(self.stored_weights, self.config)

    @property
    def has_module(self) -> bool:
        return "network" in vars(self)

    @property
    def config(self) -> NetworkConfig:
        return self.network.config if self.has_module else vars(self)["_stored"][0]

    @property
    def stored_weights(self) -> Arrays:
        return vars(self)["_stored"][1]

    @property
    def origin(self) -> tuple[str, str]:
        """The bundled model that this one is, or was fine-tuned from, and the terms that brings."""
        name = str(self.history.get("base_model", "unknown"))
        return name, terms.summary(name)

    def copy(self) -> Self:
        """Parts that can be trained apart from these. The immutable ones are shared."""
        return replace(self, network=deepcopy(self.network), history=deepcopy(self.history))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "seen_pairs"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, history=migrations.upgraded_history(state["history"]))

    def fingerprint(self) -> str:
        """A checksum of what decides a text's vector. Saved vectors hold it: keep it stable."""
        arrays = self._arrays(checked=False)
        digest = hashlib.sha256(f"{self.lexicon.fingerprint} {self.config.pooling}".encode())
        for name, array in sorted(arrays.items()):
            digest.update(f"{name} {list(array.shape)}".encode())
            digest.update(array.astype("<f4").tobytes())
        return digest.hexdigest()

    def is_stored_exactly(self) -> bool:
        if not self.has_module:
            return True
        from hmlgsn_fast.model import weights

        return weights.round_trips(self.network)

    def to_stored(self) -> StoredModel:
        """Raises a ValueError if the result would not load as this model."""
        lexicon, files = self.lexicon.to_stored()
        router = None
        if self.router is not None:
            router, arrays = self.router.to_stored()
            files[ROUTER] = _finite(arrays)
        manifest = {
            "format_version": FORMAT_VERSION,
            "network": asdict(self.config),
            "lexicon": lexicon,
            "calibration": None if self.calibration is None else self.calibration.to_dict(),
            "score_range": [float(bound) for bound in self.score_range],
            "precision": self.precision,
            "router": router,
            "history": self.history,
        }
        return StoredModel(manifest, {NETWORK: _finite(self._arrays(checked=True)), **files})

    @classmethod
    def from_stored(cls, stored: StoredModel) -> Self:
        manifest, files = migrations.upgraded(*stored)
        config = NetworkConfig(**manifest["network"])
        arrays = _checked_weights(files[NETWORK], config)
        lexicon = Lexicon.from_stored(manifest["lexicon"], files)
        if lexicon.dim != config.input_size:
            raise ValueError(
                f"its word vectors are {lexicon.dim} wide, "
                f"but its network takes {config.input_size}"
            )
        knots = manifest["calibration"]
        low, high = map(float, manifest["score_range"])
        if not 0 < high - low < math.inf:
            raise ValueError(f"its score_range runs from {low} to {high}")
        calibration = None if knots is None else Calibration.from_dict(knots)
        precision = manifest["precision"]
        check_choice("its precision", precision, PRECISIONS)
        absent: Any = None
        parts = cls(absent, lexicon, calibration, (low, high), dict(manifest["history"]), precision)
        if (router := manifest["router"]) is not None:
            width = config.output_size + lexicon.dim
            parts.router = Router.from_stored(router, _finite(files.get(ROUTER, {})), width)
        del parts.network
        vars(parts)["_stored"] = config, arrays
        return parts

    def _arrays(self, *, checked: bool) -> Arrays:
        """`checked` refuses a module that these arrays would not describe."""
        if not self.has_module:
            return self.stored_weights
        from hmlgsn_fast.model import weights

        network = self.network
        return weights.to_arrays(network) if checked else weights.copied(network.state_dict())


def save_model(parts: ModelParts, folder: StrPath) -> None:
    """Write a model, or replace the one in `folder`, as one step. Other files there are kept."""
    try:
        stored = parts.to_stored()
    except ValueError as error:
        raise ValueError(f"the model was not saved: {error}") from None
    # A model from before bases were recorded may have had one, if it has the bundled models' table.
    may_have_base = parts.origin[0] != "none" and stored.manifest["lexicon"]["kind"] == "wordllama"
    write_folder(stored, folder, terms.notice() if may_have_base else None)


def load_model(source: StrPath | None = None, precision: str | None = None) -> ModelParts:
    """A bundled model, or one in a folder or on the Hub; by default at its own precision."""
    if precision is not None:
        check_choice("precision", precision, PRECISIONS)
    folder = locate_model(source)
    stored = read_folder(folder)
    try:
        parts = ModelParts.from_stored(stored)
    except KeyError as error:
        raise damaged(folder, f"{MANIFEST} lacks {error}") from error
    except (ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"the model in {folder} cannot be loaded: {error}") from error
    parts.precision = precision or parts.precision
    if folder.parent == BUNDLED:
        parts.history["base_model"] = folder.name
    return parts


def find_bundled(is_wanted: Callable[[ModelParts], bool]) -> ModelParts | None:
    """The bundled model that passes a test, such as having made some stored data."""
    return next(filter(is_wanted, (load_model(BUNDLED / name) for name in BUNDLED_NAMES)), None)


def _checked_weights(arrays: Arrays, config: NetworkConfig) -> Arrays:
    expected, found = config.weight_shapes(), shapes_of(arrays)
    if name := first_difference(expected, found):
        raise ValueError(
            f"{name} is {found.get(name, 'absent')} in {NETWORK}, "
            f"but {expected.get(name, 'absent')} by {MANIFEST}"
        )
    with np.errstate(over="ignore"):
        return _finite({name: arrays[name].astype(np.float32, order="C") for name in expected})


def _finite(arrays: Arrays) -> Arrays:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds NaN or infinity")
    return arrays
