"""Texts to vectors through the network's torch modules, for whatever folding does not cover."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hmlgsn_fast.inference.folded import NOT_FINITE
from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.ops.lengths import pad
from hmlgsn_fast.text.lexicon import Lexicon, Tokens

# Working memory follows these, not the size of the input.
WORDS_PER_BATCH = 16384
WORDS_PER_GPU_BATCH = 1 << 17
# Of word vectors on a GPU. Room for all of the default vocabulary, or the first 111,000 of a
# file's 300-wide vectors. Files list common words first.
TABLE_BYTES = 128 << 20

# The positions of the texts that run together.
Batch = NDArray[np.intp]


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
        weights = (weight for weight in self._network.parameters() if weight.is_floating_point())
        weight = next(weights, torch.empty(0, device=self._device))
        words = WORDS_PER_BATCH if weight.is_cpu else WORDS_PER_GPU_BATCH
        batches = list(_batches_by_length(tokens.lengths, words))
        run = self._on_cpu if weight.is_cpu else self.on_gpu
        return run(tokens, batches, weight)[np.concatenate(batches).argsort()]

    def _on_cpu(self, tokens: Tokens, batches: list[Batch], like: Tensor) -> NDArray[np.float32]:
        self._table = None  # a network that has left a GPU keeps nothing there
        network, ends, vectors = self._network, tokens.lengths.cumsum(), []
        for rows in batches:
            sizes = tokens.lengths[rows]
            ids = tokens.ids[np.arange(sizes.sum()) + np.repeat(ends[rows] - sizes.cumsum(), sizes)]
            found = self._lexicon.lookup(Tokens(ids, sizes, tokens.unseen))
            words, lengths = torch.from_numpy(found).to(like), torch.from_numpy(sizes)
            if getattr(network.encode, "__func__", None) is HMLGSN.encode:
                vectors.append(network.encode_packed(words, lengths))
            else:
                vectors.append(network.encode(pad(words, lengths), lengths))
        return torch.cat(vectors).float().numpy()

    def on_gpu(self, tokens: Tokens, batches: list[Batch], like: Tensor) -> NDArray[np.float32]:
        """In the order of `batches`, on the device and in the type of `like`.

        The word vectors stay there, so a call makes one upload of ids and one download, and one
        more upload for words that are not in the table.
        """
        table, ids = self._table_for(tokens, like)
        starts = tokens.lengths.cumsum() - tokens.lengths
        arrays = []
        for rows in batches:
            lengths = tokens.lengths[rows]
            # Padding holds the words that follow, which no result depends on.
            arrays += [
                ids.take(starts[rows, None] + np.arange(lengths.max()), mode="clip"),
                lengths,
            ]
        joined = torch.from_numpy(np.concatenate(arrays, axis=None)).to(like.device)
        pieces = joined.split([array.size for array in arrays])
        uploaded = [piece.view(array.shape) for piece, array in zip(pieces, arrays, strict=True)]
        vectors = [
            self._network.encode(torch.embedding(table, padded), ends)
            for padded, ends in zip(uploaded[0::2], uploaded[1::2], strict=True)
        ]
        return torch.cat(vectors).float().cpu().numpy()

    def _table_for(self, tokens: Tokens, like: Tensor) -> tuple[Tensor, NDArray[np.int64]]:
        """A table that has every token's vector, and their rows in it."""
        table, lexicon = self._table, self._lexicon
        if table is None or (table.device, table.dtype) != (like.device, like.dtype):
            size = min(lexicon.size, TABLE_BYTES // (lexicon.dim * like.itemsize))
            self._table = table = torch.from_numpy(lexicon.rows(np.arange(size))).to(like)
        is_absent = tokens.ids >= len(table)
        if not is_absent.any():
            return table, tokens.ids
        absent, which = np.unique(tokens.ids[is_absent], return_inverse=True)
        ids = tokens.ids.copy()
        ids[is_absent] = len(table) + which
        extra = torch.from_numpy(lexicon.lookup(tokens._replace(ids=absent))).to(like)
        return torch.cat([table, extra]), ids


def _batches_by_length(lengths: NDArray[np.int64], words: int) -> Iterator[Batch]:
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
