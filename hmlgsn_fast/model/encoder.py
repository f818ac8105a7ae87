"""Inference on a model's parts: texts to vectors, vectors to distances, distances to scores."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast._support.lazy import lazy
from hmlgsn_fast.inference import distances
from hmlgsn_fast.inference.folded import FoldedEncoder, warn_of_float32
from hmlgsn_fast.inference.router import Prediction, Router
from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.text.cuts import counting_cuts
from hmlgsn_fast.text.lexicon import Lexicon

if TYPE_CHECKING:
    import torch

    from hmlgsn_fast.model.modules import ModuleEncoder

# Working memory follows this, not the size of the input.
PAIRS_PER_CHUNK = 2048
# Fewer texts than this have no lowest 5%.
MIN_HELD_OUT = 20


class Encoder:
    """Runs a model: folded where that covers the network as it now is, else through the modules.

    It is safe to call from several threads while the network is in eval mode.
    """

    def __init__(self, parts: ModelParts, device: str = "cpu") -> None:
        """`device` is where the network has been put."""
        self.parts, self.device = parts, device
        # What was asked for. Training takes "auto" to a GPU even where inference does not.
        self.requested_device = device
        self._folded: FoldedEncoder | None = None

    @classmethod
    def on(cls, device: str | torch.device, parts: ModelParts) -> Self:
        """Moves the network to `device`, in eval mode.

        "auto" stays on the CPU where the network can be folded there, and else takes any GPU.
        """
        encoder = cls(parts)
        if device in ("auto", "cpu") and encoder.is_folded:
            encoder.requested_device = str(device)
        else:
            from hmlgsn_fast._support.devices import resolve_device

            encoder = cls(parts, str(resolve_device(device)))
            parts.network.to(encoder.device)
        if parts.has_module:
            parts.network.eval()
        return encoder

    @property
    def is_folded(self) -> bool:
        return self._current_folded() is not None

    @property
    def precision(self) -> str:
        folded = self._current_folded()
        return "float32" if folded is None else folded.precision

    @property
    def metric(self) -> str:
        return self.parts.config.metric

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row per text, in input order."""
        return (self._current_folded() or self._modules).encode(list(texts))

    def distances(self, left: Sequence[str], right: Sequence[str]) -> NDArray[np.float32]:
        """The network's distance for each pair. A side with one text meets all of the other.

        Two blanks are no match, so they are infinitely far apart.
        """
        if len(right) == 1 != len(left):
            left, right = right, left
        found, metric = np.empty(len(right), np.float32), self.metric
        with counting_cuts():
            for start in range(0, len(right), PAIRS_PER_CHUNK):
                chunk = slice(start, start + PAIRS_PER_CHUNK)
                points = distances.prepared(self.encode([*left[chunk], *right[chunk]]), metric)
                if not start or len(left) > 1:  # a lone text is encoded with the first chunk alone
                    firsts = points[: len(left[chunk])]
                seconds = points[len(left[chunk]) :]
                found[chunk] = distances.paired(firsts, seconds, metric)
                are_blank = distances.is_blank(firsts, metric) & distances.is_blank(seconds, metric)
                found[chunk][are_blank] = np.inf
        return found

    def scores(self, apart: NDArray[np.float32]) -> NDArray[np.float64]:
        """Distances of any shape as scores in 0..1, calibrated if the model is."""
        wide, calibration = apart.astype(np.float64), self.parts.calibration
        if calibration is None:
            return distances.similarity(wide, self.metric, self.parts.config.scale).clip(0.0, 1.0)
        return np.asarray(calibration(wide), np.float64).clip(0.0, 1.0)

    def features(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """The router's input: the sentence vector, then the mean word vector, each of length 1.

        The mean is of untuned vectors, which have not been overfitted to a few texts of each class.
        """
        halves = self.encode(texts), self.parts.lexicon.untuned.means(texts)
        return np.hstack([distances.normalized(half) for half in halves])

    def router(self, reject: bool = False) -> Router:
        """The model's router, if it has one. With `reject`, warns of a cut that is unreliable."""
        if (router := self.parts.router) is None:
            raise ValueError(
                "this model has no classes to predict; train it with "
                "`hmlgsn train --classes TEXT,LABEL` (fit_classes in Python), and use the result"
            )
        if reject and router.held_out < MIN_HELD_OUT:
            warnings.warn(
                f"the cut for rejecting rests on {router.held_out} texts, so it may reject many "
                f"that fit a class; train again with {MIN_HELD_OUT} or more dev texts (--dev)",
                stacklevel=4,
            )
        return router

    def predict(self, texts: Sequence[str], reject: bool = False) -> list[Prediction]:
        router, chunks = self.router(reject), map(self.features, chunked(texts, len))
        with counting_cuts():
            return [found for features in chunks for found in router.predict(features, reject)]

    def probabilities(self, texts: Sequence[str]) -> NDArray[np.float64]:
        router, chunks = self.router(), map(self.features, chunked(texts, len))
        with counting_cuts():
            found = [router.probabilities(features) for features in chunks]
        return np.concatenate(found or [np.empty((0, len(router.labels)))])

    def _current_folded(self) -> FoldedEncoder | None:
        parts, folded = self.parts, self._folded
        if parts.has_module:  # which anyone may have changed since the last call
            from hmlgsn_fast.model import weights

            tensors = weights.foldable(parts.network) if self.device == "cpu" else None
            if tensors is None:
                return None
            if folded and folded.config == parts.config and weights.equal(tensors, folded.weights):
                return folded
            arrays = weights.copied(tensors)
        elif folded or not FoldedEncoder.covers(parts.config):
            return folded
        else:
            arrays = parts.stored_weights
        self._folded = folded = FoldedEncoder(parts.config, arrays, parts.lexicon, parts.precision)
        return folded

    @lazy
    def _modules(self) -> ModuleEncoder:
        from hmlgsn_fast.model.modules import ModuleEncoder

        if self.parts.precision == "int16":
            warn_of_float32("int16 is for an unaltered GRU network on a CPU")
        return ModuleEncoder(self.parts.network, self.parts.lexicon, self.device)


def padded_word_vectors(
    lexicon: Lexicon, texts: Sequence[str]
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Words [B, T, D], zero past each text's end, and lengths [B]."""
    tokens = lexicon.tokenize(texts)
    is_real = np.arange(tokens.lengths.max(initial=0)) < tokens.lengths[:, None]
    words = np.zeros((*is_real.shape, lexicon.dim), np.float32)
    words[is_real] = lexicon.lookup(tokens)
    return words, tokens.lengths
