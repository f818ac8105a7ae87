"""Two sentences word by word: the 2018 paper's distance matrices, winning widths and gates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.ops.encoder import gates_of

# A matrix past this is unreadable, and its picture takes long to draw.
MAX_WORDS = 100
_WORD_START = "\u2581"


@dataclass(frozen=True)
class Sentence:
    words: list[str]
    # [words, widths]: how many groups each width won. It has no columns without a convolution.
    wins: NDArray[np.int64]
    # [words, gates]: each word's weight, then its signed gates. No columns with other pooling.
    weights: NDArray[np.float32]

    @property
    def gates(self) -> list[str]:
        """The names of the columns of `weights`."""
        return [f"gate {k}" if k else "weight" for k in range(self.weights.shape[1])]


@dataclass(frozen=True)
class Explanation:
    score: float
    left: Sentence
    right: Sentence
    widths: tuple[int, ...]
    # Cosine distances [left words, right words].
    word_distances: NDArray[np.float32]
    local_distances: NDArray[np.float32] | None

    def matrices(self) -> dict[str, NDArray[np.float32]]:
        """The distance matrices that this model has, by what they compare."""
        both = {"word vectors": self.word_distances, "local features": self.local_distances}
        return {name: matrix for name, matrix in both.items() if matrix is not None}


@torch.no_grad()
def explain(encoder: Encoder, left: str, right: str) -> Explanation:
    cnn = encoder.parts.network.cnn
    first, first_vectors, first_local = _read(encoder, left, "first")
    second, second_vectors, second_local = _read(encoder, right, "second")
    return Explanation(
        score=float(encoder.scores(encoder.distances([left], [right]))[0]),
        left=first,
        right=second,
        widths=() if cnn is None else cnn.widths,
        word_distances=_cosine_distances(first_vectors, second_vectors),
        local_distances=None if cnn is None else _cosine_distances(first_local, second_local),
    )


def _read(encoder: Encoder, text: str, which: str) -> tuple[Sentence, Tensor, Tensor]:
    """A sentence, its word vectors and its local features."""
    lexicon, network = encoder.parts.lexicon, encoder.parts.network
    pieces = lexicon.pieces(text)
    if not 1 <= len(pieces) <= MAX_WORDS:
        raise ValueError(
            f"the {which} sentence has {len(pieces)} tokens, but explain takes 1 to {MAX_WORDS}"
        )
    vectors = torch.from_numpy(lexicon.lookup(lexicon.tokenize([text]))).to(encoder.device)
    read, weights = vectors[None], np.zeros((len(pieces), 0), np.float32)
    if network.config.is_gated:
        weights = (
            reference.word_weights(gates_of(network._kernel_network(), read, None))[0].cpu().numpy()
        )
        read = reference.unit_length(read)
    local, wins = read[:, :, :0], np.zeros((len(pieces), 0), np.int64)
    if (cnn := network.cnn) is not None:
        local, winner = cnn.winners(read)
        wins = (winner[0].cpu().numpy()[:, :, None] == np.arange(len(cnn.widths))).sum(axis=1)
    # Before a digit or a rare letter, the mark of a word's start is a token, but spells nothing.
    shown = [at for at, piece in enumerate(pieces) if piece != _WORD_START]
    words = [_readable(pieces, at) for at in shown]
    return Sentence(words, wins[shown], weights[shown]), vectors[shown], local[0, shown]


def _readable(pieces: list[str], at: int) -> str:
    """The default tokeniser marks every start of a word; mark the rarer continuations instead."""
    piece, has_marks = pieces[at], pieces[0].startswith(_WORD_START)
    if has_marks and piece[0].isalnum() and pieces[at - 1] != _WORD_START:
        return "-" + piece
    return piece.removeprefix(_WORD_START)


def _cosine_distances(left: Tensor, right: Tensor) -> NDArray[np.float32]:
    return reference.distance(left[:, None], right[None], "cosine").cpu().numpy()
