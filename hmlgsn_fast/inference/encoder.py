"""Inference on a model's parts: texts to vectors, vectors to distances, distances to scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from hmlgsn_fast._support.devices import resolve_device
from hmlgsn_fast.inference.folded import FoldedEncoder
from hmlgsn_fast.inference.model import ModelParts
from hmlgsn_fast.inference.resident import ResidentEncoder
from hmlgsn_fast.text.lexicon import Lexicon, Tokens

# Working memory follows these, not the size of the input.
TEXTS_PER_CHUNK = 4096
WORDS_PER_BATCH = 16384
WORDS_PER_GPU_BATCH = 1 << 17


class Encoder:
    """Runs a model: folded where that covers the network, else through the modules.

    It follows the network's weights, but not a move to another device. It is safe to call from
    several threads while the network is in eval mode.
    """

    def __init__(self, parts: ModelParts, device: torch.device | None = None) -> None:
        """`device` is where the network already is; by default, where its weights are."""
        self.parts = parts
        weight = next(parts.network.parameters(), torch.empty(0))
        self.device = device or weight.device
        # What was asked for. Training takes "auto" to a GPU even where inference does not.
        self.requested_device: str | torch.device = self.device
        self._dtype = weight.dtype
        foldable = self.device.type == "cpu" and FoldedEncoder.covers(parts.network)
        self._folded = FoldedEncoder(parts.network, parts.lexicon) if foldable else None
        self._resident = None
        if self.device.type != "cpu":
            self._resident = ResidentEncoder(parts.network, parts.lexicon, self.device, self._dtype)

    @classmethod
    def on(cls, device: str | torch.device, parts: ModelParts) -> Self:
        """Moves the network to `device`, in eval mode.

        "auto" stays on the CPU where the network can be folded there, and else takes any GPU.
        """
        folds = device == "auto" and FoldedEncoder.covers(parts.network)
        place = resolve_device("cpu" if folds else device)
        parts.network.to(place).eval()
        encoder = cls(parts, place)
        if folds:
            encoder.requested_device = device
        return encoder

    @property
    def is_folded(self) -> bool:
        return self._folded is not None

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row per text, in input order."""
        vectors = np.empty((len(texts), self.parts.network.output_size), np.float32)
        for chunk in _chunks(len(texts)):
            self._encode_chunk(texts[chunk], vectors[chunk])
        return vectors

    def distances(self, left: Sequence[str], right: Sequence[str]) -> NDArray[np.float32]:
        """The network's distance for each pair. A side with one text meets all of the other."""
        count = len(right) if len(left) == 1 else len(left)
        distances = np.empty(count, np.float32)
        for chunk in _chunks(count):
            first, second = (side if len(side) == 1 else side[chunk] for side in (left, right))
            vectors = self.encode([*first, *second])
            u, v = torch.from_numpy(vectors[: len(first)]), torch.from_numpy(vectors[len(first) :])
            distances[chunk] = self.parts.network.distance(u, v).numpy()
        return distances

    def scores(self, distances: NDArray[np.float32]) -> NDArray[np.float64]:
        """Distances of any shape as scores in 0..1, calibrated if the model is."""
        wide = distances.astype(np.float64)
        if self.parts.calibration is not None:
            scores = np.asarray(self.parts.calibration(wide), np.float64)
        else:
            scores = self.parts.network.similarity(torch.from_numpy(wide)).numpy()
        return scores.clip(0.0, 1.0)

    def _encode_chunk(self, texts: Sequence[str], vectors: NDArray[np.float32]) -> None:
        tokens = self.parts.lexicon.tokenize(texts)
        if self._folded is not None:
            self._folded.encode(tokens, vectors)
        elif self._resident is not None:
            batches = list(_batches_by_length(tokens.lengths, WORDS_PER_GPU_BATCH))
            with _inference(self.parts.network):
                self._resident.encode(tokens, batches, vectors)
        else:
            self._encode_with_modules(tokens, vectors)
        # Distances square these values, so their squares must be finite too.
        if not np.isfinite(np.einsum("ij,ij->i", vectors, vectors)).all():
            raise ValueError(
                "the model's vectors hold NaN, or overflow float32: "
                "its weights or its word vectors are damaged, or far too large"
            )

    def _encode_with_modules(self, tokens: Tokens, vectors: NDArray[np.float32]) -> None:
        network, lexicon = self.parts.network, self.parts.lexicon
        with _inference(network):
            for rows in _batches_by_length(tokens.lengths, WORDS_PER_BATCH):
                batch = _select(tokens, rows, lexicon.size)
                words = torch.from_numpy(lexicon.lookup(batch)).to(self._dtype)
                encoded = network.encode_packed(words, torch.from_numpy(batch.lengths))
                vectors[rows] = encoded.float().numpy()


def padded_word_vectors(
    lexicon: Lexicon, texts: Sequence[str]
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Words [B, T, D], zero past each text's end, and lengths [B]."""
    tokens = lexicon.tokenize(texts)
    is_real = np.arange(tokens.lengths.max(initial=0)) < tokens.lengths[:, None]
    words = np.zeros((*is_real.shape, lexicon.dim), np.float32)
    words[is_real] = lexicon.lookup(tokens)
    return words, tokens.lengths


def _batches_by_length(lengths: NDArray[np.int64], words: int) -> Iterator[NDArray[np.intp]]:
    """Positions of sentences of like length, at most so many `words` once padded."""
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        size = max(1, words // max(1, int(lengths[order[start]])))
        yield order[start : start + size]
        start += size


def _select(tokens: Tokens, rows: NDArray[np.intp], lexicon_size: int) -> Tokens:
    """The sentences at `rows`, with only the unseen words that they use."""
    lengths = tokens.lengths[rows]
    shifts = np.cumsum(tokens.lengths)[rows] - np.cumsum(lengths)
    ids = tokens.ids[np.arange(lengths.sum()) + np.repeat(shifts, lengths)]
    is_unseen = ids >= lexicon_size
    used, renumbered = np.unique(ids[is_unseen] - lexicon_size, return_inverse=True)
    ids[is_unseen] = renumbered + lexicon_size
    return Tokens(ids, lengths, [tokens.unseen[index] for index in used])


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + TEXTS_PER_CHUNK) for start in range(0, count, TEXTS_PER_CHUNK))


@contextmanager
def _inference(network: torch.nn.Module) -> Iterator[None]:
    """No dropout and no gradients. A network already in eval mode is not written to."""
    training = [module for module in network.modules() if module.training]
    for module in training:
        module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True
