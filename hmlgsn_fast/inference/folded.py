"""Folded inference: token ids in, sentence vectors out, in one native call.

With fixed word vectors, a word's tap products, gate inputs and residual depend on that word alone.
A table keeps them from the word's first sight on, which leaves a ninth of the arithmetic.
"""

import threading
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.text.lexicon import Lexicon, Tokens

# Room for all of the default vocabulary. Only the pages of words seen so far take memory.
TABLE_BYTES = 128 << 20
# The kernel reads whole cache lines, from any column.
_LINE = 16


class FoldedEncoder:
    """Gives `network.encode`'s result without dropout. Safe to call from several threads."""

    def __init__(self, network: HMLGSN, lexicon: Lexicon, table_bytes: int = TABLE_BYTES) -> None:
        if lexicon.dim != network.config.input_size:
            raise ValueError(
                f"the vectors are {lexicon.dim} wide, but the network takes "
                f"{network.config.input_size}"
            )
        self._network, self._lexicon, self._table_bytes = network, lexicon, table_bytes
        self._table: _Table | None = None
        self._lock = threading.Lock()

    @staticmethod
    def covers(network: HMLGSN) -> bool:
        return (
            cpu.IS_BUILT
            and network.backend in ("auto", "cpu")
            and network.config.cell == "gru"
            and (network.cnn is None or network.cnn.activation == "tanh")
            and all(p.is_cpu and p.dtype is torch.float32 for p in network.parameters())
        )

    def encode(self, tokens: Tokens, out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
        """A row for each text; in `out`, which is contiguous, if that is given."""
        if out is None:
            out = np.empty((len(tokens.lengths), self._network.output_size), np.float32)
        fold = self._current_table().fold
        for sentences, words in _runs_that_fit(tokens, fold.capacity):
            table, rows = self._rows(fold, tokens.ids[words], tokens.unseen)
            fold.encode(table, rows, tokens.lengths[sentences], out[sentences])
        return out

    def __reduce__(self) -> tuple[type, tuple[HMLGSN, Lexicon, int]]:
        return type(self), (self._network, self._lexicon, self._table_bytes)

    def _current_table(self) -> "_Table":
        table = self._table
        if table is None or not table.fold.matches(self._network):
            fold = _Fold(self._network, self._table_bytes)
            table = self._table = _Table(fold, self._lexicon, fold.capacity)
        return table

    def _rows(
        self, fold: "_Fold", ids: NDArray[np.int64], unseen: Sequence[str]
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        with self._lock:
            table = self._table
            rows = table.rows(ids, unseen) if table and table.fold is fold else None
            if table is None or rows is None:
                # A full table is replaced, never overwritten: other threads may be reading it.
                table = self._table = _Table(fold, self._lexicon, max(fold.capacity, len(ids)))
                rows = table.rows(ids, unseen)
        assert rows is not None
        return table.entries, rows


class _Fold:
    """A copy of a network's weights, split into what acts on one word alone and the rest."""

    def __init__(self, network: HMLGSN, table_bytes: int) -> None:
        config, features = network.config, network.config.input_size
        if not FoldedEncoder.covers(network):
            raise ValueError("the network has been moved or converted; build a new encoder for it")
        filters, biases, gru, output = groups = [
            [weight.detach().clone(memory_format=torch.contiguous_format) for weight in group]
            for group in _weights(network)
        ]
        self._copies = [weight for group in groups for weight in group]

        taps = [weight.permute(2, 0, 1).flatten(0, 1) for weight in filters]
        gates = [weight[:, :features] for weight in gru[0::4]]
        residual = [weight[:, -features:] for weight in output]
        self._weight = torch.cat([*taps, *gates, *residual])
        no_bias = self._weight.new_zeros
        self._bias = torch.cat(
            [no_bias(sum(map(len, taps))), *gru[2::4], no_bias(sum(map(len, residual)))]
        )
        self.columns = (len(self._weight) // _LINE + 2) * _LINE
        self.capacity = max(1, table_bytes // (4 * self.columns))

        self._conv_biases = torch.stack(biases) if biases else no_bias(len(filters), config.groups)
        self._local = [w if i % 4 else w[:, features:].contiguous() for i, w in enumerate(gru)]
        self._output = output[0][:, :-features].contiguous() if output else None
        self._arguments = (
            [weight.shape[2] for weight in filters],
            cpu.array(self._conv_biases),
            [cpu.array(weight) for weight in self._local],
            config.pooling == "mean",
            cpu.array(self._output),
        )

    def matches(self, network: HMLGSN) -> bool:
        """Compares the values, since a change through `.data` leaves no other trace."""
        weights = [weight for group in _weights(network) for weight in group]
        return len(weights) == len(self._copies) and all(
            map(cpu.same_values, weights, self._copies)
        )

    def fold_words(self, vectors: NDArray[np.float32], entries: NDArray[np.float32]) -> None:
        weight, bias = cpu.array(self._weight), cpu.array(self._bias)
        threads = torch.get_num_threads()
        cpu.native().fold_words(threads, _array(vectors), weight, bias, _array(entries))

    def encode(
        self,
        entries: NDArray[np.float32],
        rows: NDArray[np.int64],
        lengths: NDArray[np.int64],
        out: NDArray[np.float32],
    ) -> None:
        lengths = np.ascontiguousarray(lengths, np.int64)
        words = (_array(entries), _array(rows), _array(lengths))
        cpu.native().encode_folded(torch.get_num_threads(), *words, *self._arguments, _array(out))


class _Table:
    """Folded words, appended as they appear. Row 0 is unused, so that it can mean "absent"."""

    def __init__(self, fold: _Fold, lexicon: Lexicon, capacity: int) -> None:
        self.fold, self._lexicon = fold, lexicon
        # Zeroed pages cost nothing until they are written, however large the vocabulary.
        memory = np.zeros((capacity + 2) * fold.columns, np.float32)
        aligned = memory[-memory.ctypes.data // 4 % _LINE :]
        self.entries = aligned[: (capacity + 1) * fold.columns].reshape(-1, fold.columns)
        self._row_of_id = np.zeros(lexicon.size + 1, np.int64)
        self._row_of_unseen: dict[str, int] = {}
        self._used = 1

    def rows(self, ids: NDArray[np.int64], unseen: Sequence[str]) -> NDArray[np.int64] | None:
        """Each token's row, folding those that are new; None if they do not fit."""
        rows = self._row_of_id.take(ids, mode="clip")  # unseen words land on the spare last id
        if rows.all():
            return rows
        size = self._lexicon.size
        missing = np.flatnonzero(rows == 0)
        wanted, which = np.unique(ids[missing], return_inverse=True)
        new_ids = wanted[wanted < size]
        words = [unseen[index] for index in (wanted[len(new_ids) :] - size).tolist()]
        new_words = [word for word in dict.fromkeys(words) if word not in self._row_of_unseen]
        if self._used + len(new_ids) + len(new_words) > len(self.entries):
            return None
        if len(new_ids):
            self._row_of_id[new_ids] = self._append(self._lexicon.rows(new_ids))
        if new_words:
            added = self._append(self._lexicon.unseen_rows(new_words)).tolist()
            self._row_of_unseen.update(zip(new_words, added, strict=True))
        word_rows = np.array([self._row_of_unseen[word] for word in words], np.int64)
        rows[missing] = np.concatenate([self._row_of_id[new_ids], word_rows])[which]
        return rows

    def _append(self, vectors: NDArray[np.float32]) -> NDArray[np.int64]:
        start, end = self._used, self._used + len(vectors)
        self.fold.fold_words(np.ascontiguousarray(vectors, np.float32), self.entries[start:end])
        self._used = end
        return np.arange(start, end)


def _weights(network: HMLGSN) -> list[list[Tensor]]:
    """Filters, their biases, the GRU's weights and the output map; each list may be empty."""
    cnn, rnn, output = network.cnn, network.rnn, network.output
    return [
        [] if cnn is None else cnn.weights,
        [] if cnn is None else cnn.biases,
        [] if rnn is None else rnn.weights,
        [] if output is None else [output.weight],
    ]


def _runs_that_fit(tokens: Tokens, capacity: int) -> Iterator[tuple[slice, slice]]:
    """Sentences, and their words, in runs of at most `capacity` words or else one sentence."""
    if len(tokens.ids) <= capacity:
        yield slice(None), slice(None)
        return
    starts = np.concatenate([[0], tokens.lengths.cumsum()])
    first = 0
    while first < len(tokens.lengths):
        end = max(first + 1, int(starts.searchsorted(starts[first] + capacity, "right")) - 1)
        yield slice(first, end), slice(starts[first], starts[end])
        first = end


def _array(values: NDArray[np.generic]) -> cpu.Array:
    strides = tuple(stride // values.itemsize for stride in values.strides)
    return values.ctypes.data, values.shape, strides
