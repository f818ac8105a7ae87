"""Inference on a GPU: the word vectors stay there, so a call uploads little but token ids."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hmlgsn_fast._support.lazy import lazy
from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.text.lexicon import Lexicon, Tokens

# Room for all of the default vocabulary, or the first 111,000 of a file's 300-wide vectors. Files
# list common words first.
TABLE_BYTES = 128 << 20


class ResidentEncoder:
    """Makes one upload and one download a call, and one more upload for words not in its table."""

    def __init__(self, network: HMLGSN, lexicon: Lexicon, device: torch.device, dtype: torch.dtype):
        self._network, self._lexicon, self.device, self.dtype = network, lexicon, device, dtype
        self._rows = min(lexicon.size, TABLE_BYTES // (lexicon.dim * dtype.itemsize))

    def encode(self, tokens: Tokens, batches: Sequence[NDArray[np.intp]]) -> NDArray[np.float32]:
        """In the order of `batches`, each the positions of texts to pad and run together."""
        table, ids = self._table_for(tokens)
        starts = tokens.lengths.cumsum() - tokens.lengths
        arrays = []
        for rows in batches:
            lengths = tokens.lengths[rows]
            # Padding holds the words that follow, which no result depends on.
            arrays += [
                ids.take(starts[rows, None] + np.arange(lengths.max()), mode="clip"),
                lengths,
            ]
        joined = torch.from_numpy(np.concatenate(arrays, axis=None)).to(self.device)
        pieces = joined.split([array.size for array in arrays])
        uploaded = [piece.view(array.shape) for piece, array in zip(pieces, arrays, strict=True)]
        vectors = [
            self._network.encode(torch.embedding(table, padded), ends)
            for padded, ends in zip(uploaded[0::2], uploaded[1::2], strict=True)
        ]
        return torch.cat(vectors).float().cpu().numpy()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self._network, self._lexicon, self.device, self.dtype)

    @lazy
    def _table(self) -> Tensor:
        return self._upload(self._lexicon.rows(np.arange(self._rows)))

    def _table_for(self, tokens: Tokens) -> tuple[Tensor, NDArray[np.int64]]:
        """A table that has every token's vector, and their rows in it."""
        is_absent = tokens.ids >= self._rows
        if not is_absent.any():
            return self._table, tokens.ids
        absent, which = np.unique(tokens.ids[is_absent], return_inverse=True)
        ids = tokens.ids.copy()
        ids[is_absent] = self._rows + which
        extra = self._upload(self._lexicon.lookup(tokens._replace(ids=absent)))
        return torch.cat([self._table, extra]), ids

    def _upload(self, vectors: NDArray[np.float32]) -> Tensor:
        return torch.from_numpy(vectors).to(self.device, self.dtype)
