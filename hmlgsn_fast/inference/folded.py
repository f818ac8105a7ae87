"""Folded inference: texts in, sentence vectors out, in native code.

With fixed word vectors, a token's tap products, gate inputs and residual depend on that token
alone. A table keeps them from its first sight on, which leaves a ninth of the arithmetic.
"""

import warnings
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.arrays import Arrays
from hmlgsn_fast._support.instruction_sets import chosen_instruction_set
from hmlgsn_fast._support.threads import thread_count
from hmlgsn_fast.config import NetworkConfig
from hmlgsn_fast.text.cuts import report_cuts
from hmlgsn_fast.text.lexicon import Lexicon, Tokens
from hmlgsn_fast.text.native import engine
from hmlgsn_fast.text.token_cache import Generation

PRECISIONS = ("float32", "int16")
# Room for all of the default vocabulary. Only the tokens seen so far take memory.
TABLE_BYTES = 128 << 20
# Of a vector's norm. A network that int16 moves further, on the probe's texts, runs in float32.
INT16_TOLERANCE = 0.01

NOT_FINITE = (
    "the model's vectors hold NaN, or overflow float32: "
    "its weights or its word vectors are damaged, or far too large"
)


@cache
def kernels() -> Any:
    return chosen_instruction_set(engine.instruction_sets())


class _Table(NamedTuple):
    native: Any
    exact: Any  # in float32, for texts that repeat themselves; `native` itself, if that is
    vectors: Any  # from ids to their word vectors
    generation: Generation  # whose ids it has for unseen words


class FoldedEncoder:
    """Gives the network's `encode` without dropout. Safe to call from several threads."""

    def __init__(
        self, config: NetworkConfig, weights: Arrays, lexicon: Lexicon, precision: str = "float32"
    ) -> None:
        """`weights` has the names and shapes of `config.weight_shapes()`, and must not change."""
        if lexicon.dim != config.input_size:
            raise ValueError(
                f"the vectors are {lexicon.dim} wide, but the network takes {config.input_size}"
            )
        self.config, self.weights, self.precision = config, weights, "float32"
        self._lexicon, self._width = lexicon, config.output_size
        self._network = self._exact = self._packed(int16=False)
        if precision == "int16":
            self._try_int16()
        self._table: _Table | None = None

    @staticmethod
    def covers(config: NetworkConfig) -> bool:
        return config.recurrence is not None and config.recurrence.folds

    def encode(self, texts: list[str]) -> NDArray[np.float32]:
        out, done, cut = np.empty((len(texts), self._width), np.float32), 0, 0
        threads = thread_count() if len(texts) > 1 else 1
        while done < len(texts):
            table, exact, vectors, words = self._table or self._new_table()
            try:
                notes, is_full = table.encode(
                    exact, vectors, words.native, words, texts, done, threads, out
                )
            except OverflowError:
                raise ValueError(NOT_FINITE) from None
            if is_full:  # replaced, never overwritten: other threads may be reading it
                self._table = None
            self._lexicon.warn_of_unknown(notes)
            done, cut = done + notes[0], cut + notes[1]
        report_cuts(cut, done)
        return out

    def _new_table(self) -> _Table:
        generation = self._lexicon.generation()
        if self._network is self._exact:
            native = exact = engine.Table(self._exact, TABLE_BYTES)
        else:
            native = engine.Table(self._network, TABLE_BYTES // 2)
            exact = engine.Table(self._exact, TABLE_BYTES // 2)
        vectors = partial(_vectors, self._lexicon, generation)
        self._table = table = _Table(native, exact, vectors, generation)
        return table

    def _packed(self, *, int16: bool) -> Any:
        return kernels().pack(self.config, dict(self.weights), int16=int16)

    def _try_int16(self) -> None:
        network = self._packed(int16=True)
        if network is None:
            warn_of_float32("its recurrent weights are too large")
        elif not self._agrees_with_float32(network):
            warn_of_float32(f"rounding moves its vectors by more than {INT16_TOLERANCE:.0%}")
        else:
            self._network, self.precision = network, "int16"

    def _agrees_with_float32(self, network: Any) -> bool:
        """The weights bound the sums, but not how far a recurrence carries a rounding error."""
        common = min(self._lexicon.size, 16384)
        ids = ((np.arange(1024) ** 3 + 7) % 1031 % 251 * 7919 % common).tolist()  # 251, shuffled
        texts = [ids, *(ids[start : start + 12] for start in range(0, 120, 12))]
        tables = (engine.Table(each, TABLE_BYTES) for each in (self._exact, network))
        try:
            exact, rounded = (
                np.array([table.encode_ids(self._lexicon.rows, text) for text in texts])
                for table in tables
            )
        except OverflowError:
            return False
        errors, norms = np.linalg.norm([rounded - exact, exact], axis=2)
        return bool((errors <= INT16_TOLERANCE * norms).all())


def warn_of_float32(reason: str) -> None:
    warnings.warn(f"this model runs in float32, not int16: {reason}", stacklevel=2)


def _vectors(
    lexicon: Lexicon, generation: Generation, ids: NDArray[np.int64]
) -> NDArray[np.float32]:
    return lexicon.lookup(generation.with_unseen(Tokens(ids, np.array([len(ids)]), [])))
