"""Texts to vectors through the network's torch modules, for whatever folding does not cover."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hmlgsn_fast.inference.folded import NOT_FINITE
from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.text.lexicon import Lexicon, Tokens

# Working memory follows these, not the size of the input.
WORDS_PER_BATCH = 16384
WORDS_PER_GPU_BATCH = 1 << 17
# Of word vectors that stay on a device. A GPU has room for all of the default vocabulary, or the
# first 111,000 of a file's 300-wide vectors. Files list common words first.
TABLE_BYTES = {"cuda": 128 << 20}


class ModuleEncoder:
    """Follows the network to any type or device. `device` is for a network without weights."""

    def __init__(self, network: HMLGSN, lexicon: Lexicon, device: str) -> None:
        self._network, self._lexicon, self._device = network, lexicon, device
        self._table: Tensor | None = None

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
        """One upload of ids and one download, and one more upload for words not in the table."""
        weights = (weight for weight in self._network.parameters() if weight.is_floating_point())
        like = next(weights, torch.empty(0, device=self._device))
        words = WORDS_PER_BATCH if like.is_cpu else WORDS_PER_GPU_BATCH
        batches = list(_batches_by_length(tokens.lengths, words))
        table, ids = self._table_for(tokens, like)
        starts = tokens.lengths.cumsum() - tokens.lengths
        arrays = []
        for rows in batches:
            lengths = tokens.lengths[rows]
            places = np.arange(lengths.max())
            is_real = places < lengths[:, None]
            arrays += [ids.take(starts[rows, None] + places, mode="clip") * is_real, lengths]
        joined = torch.from_numpy(np.concatenate(arrays, axis=None)).to(like.device)
        pieces = joined.split([array.size for array in arrays])
        uploaded = [piece.view(array.shape) for piece, array in zip(pieces, arrays, strict=True)]
        vectors = [
            self._network.encode(torch.embedding(table, padded), ends)
            for padded, ends in zip(uploaded[0::2], uploaded[1::2], strict=True)
        ]
        return torch.cat(vectors).float().cpu().numpy()[np.concatenate(batches).argsort()]

    def _table_for(self, tokens: Tokens, like: Tensor) -> tuple[Tensor, NDArray[np.int64]]:
        """A table with zeros for padding, then every token's vector; and the tokens' rows in it."""
        table, lexicon = self._table, self._lexicon
        if table is None or (table.device, table.dtype) != (like.device, like.dtype):
            room = TABLE_BYTES.get(like.device.type, 0) // (lexicon.dim * like.itemsize)
            rows = np.pad(lexicon.rows(np.arange(min(lexicon.size, room))), ((1, 0), (0, 0)))
            self._table = table = torch.from_numpy(rows).to(like)
        ids = tokens.ids + 1
        if not (is_absent := ids >= len(table)).any():
            return table, ids
        absent, which = np.unique(tokens.ids[is_absent], return_inverse=True)
        ids[is_absent] = len(table) + which
        extra = torch.from_numpy(lexicon.lookup(tokens._replace(ids=absent))).to(like)
        return torch.cat([table, extra]), ids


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
