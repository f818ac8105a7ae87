"""Texts to vectors through the network's torch modules, for whatever folding does not cover."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from hmlgsn_fast.inference.folded import NOT_FINITE
from hmlgsn_fast.model.resident import ResidentEncoder
from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.ops.lengths import pad
from hmlgsn_fast.text.lexicon import Lexicon, Tokens

# Working memory follows these, not the size of the input.
WORDS_PER_BATCH = 16384
WORDS_PER_GPU_BATCH = 1 << 17


class ModuleEncoder:
    """Follows the network to any type or device. `device` is for a network without weights."""

    def __init__(self, network: HMLGSN, lexicon: Lexicon, device: str) -> None:
        self._network, self._lexicon, self._device = network, lexicon, device
        self._resident: ResidentEncoder | None = None

    def encode(self, texts: list[str]) -> NDArray[np.float32]:
        # A replaced layer can change the width, so the first result decides it.
        vectors, done = np.empty((0, self._network.output_size), np.float32), 0
        with _inference(self._network):
            for tokens in self._lexicon.runs(texts):
                found = self._encode(tokens)
                # Distances square these values, so their squares must be finite too.
                if not np.isfinite(np.einsum("ij,ij->i", found, found)).all():
                    raise ValueError(NOT_FINITE)
                if not done:
                    vectors = np.empty((len(texts), found.shape[1]), np.float32)
                vectors[done : done + len(found)] = found
                done += len(found)
        return vectors

    def _encode(self, tokens: Tokens) -> NDArray[np.float32]:
        weights = (weight for weight in self._network.parameters() if weight.is_floating_point())
        weight = next(weights, torch.empty(0, device=self._device))
        resident = self._resident_for(weight.device, weight.dtype)
        words = WORDS_PER_GPU_BATCH if resident else WORDS_PER_BATCH
        batches = list(_batches_by_length(tokens.lengths, words))
        if resident:
            found = resident.encode(tokens, batches)
        else:
            found = np.concatenate([self._on_cpu(tokens, rows, weight.dtype) for rows in batches])
        return found[np.concatenate(batches).argsort()]

    def _resident_for(self, device: torch.device, dtype: torch.dtype) -> ResidentEncoder | None:
        resident = self._resident
        if resident is None or (resident.device, resident.dtype) != (device, dtype):
            arguments = self._network, self._lexicon, device, dtype
            self._resident = resident = (
                None if device.type == "cpu" else ResidentEncoder(*arguments)
            )
        return resident

    def _on_cpu(
        self, tokens: Tokens, rows: NDArray[np.intp], dtype: torch.dtype
    ) -> NDArray[np.float32]:
        sizes = tokens.lengths[rows]
        shifts = np.cumsum(tokens.lengths)[rows] - np.cumsum(sizes)
        ids = tokens.ids[np.arange(sizes.sum()) + np.repeat(shifts, sizes)]
        network, lengths = self._network, torch.from_numpy(sizes)
        words = torch.from_numpy(self._lexicon.lookup(Tokens(ids, sizes, tokens.unseen))).to(dtype)
        if getattr(network.encode, "__func__", None) is HMLGSN.encode:
            return network.encode_packed(words, lengths).float().numpy()
        return network.encode(pad(words, lengths), lengths).float().numpy()


def _batches_by_length(lengths: NDArray[np.int64], words: int) -> Iterator[NDArray[np.intp]]:
    """Positions of sentences of like length, at most so many `words` once padded."""
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        size = max(1, words // max(1, int(lengths[order[start]])))
        yield order[start : start + size]
        start += size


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
