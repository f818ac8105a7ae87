"""The whole network: word vectors in, sentence vectors and scores out."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.types import Device

from hmlgsn_fast import reference
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.config import SIGNED_GATES, NetworkConfig
from hmlgsn_fast.nn.attributes import child, is_plain
from hmlgsn_fast.nn.group_cnn import GroupCNN
from hmlgsn_fast.nn.recurrent import BiGRU, Recurrent
from hmlgsn_fast.ops import by_word, fast_path, modes, weighted_means
from hmlgsn_fast.ops.backends.cpu import Layer
from hmlgsn_fast.ops.checks import check_alike, check_filters, check_words
from hmlgsn_fast.ops.dispatch import BACKENDS
from hmlgsn_fast.ops.lengths import (
    Lengths,
    checked_lengths,
    checked_packed_lengths,
    mean_of_packed,
    pack,
    pad,
)
from hmlgsn_fast.ops.rnn import is_fused


class HMLGSN(nn.Module):
    """G-CNN, Bi-GRU and exp(-L1 distance). The defaults are the 2020 paper's model.

    Args:
        input_size: the width of a word vector.
        groups: local features per word; 0 leaves the convolution out.
        widths: the convolution's odd window widths.
        hidden_size: the recurrent state's width, per direction.
        dropout: applied to the word vectors in training.
        backend: "auto", "cpu", "cuda", "triton" or "reference".
        cell: "gru" (cuDNN's), "lstm", "paper-gru" (the paper's equations) or "none" (a mean).
        bidirectional: whether the recurrent layer also reads backward.
        pooling: the "last" states, the "mean" of all, or "signed-gate", where the states weigh
            the word vectors.
        residual: adds a linear map of the mean word vector to one of the pooled states.
        metric: "manhattan" or "euclidean", scored as exp(-scale * distance); or "cosine",
            scored as (1 + cos) / 2.
        scale: multiplies the distance in a score.
        device: where the parameters are made.
        dtype: their type.
    """

    signs: Tensor

    def __init__(
        self,
        input_size: int,
        groups: int = 16,
        widths: Sequence[int] = (3, 5, 7),
        hidden_size: int = 50,
        dropout: float = 0.2,
        backend: str = "auto",
        *,
        cell: str = "gru",
        bidirectional: bool = True,
        pooling: str = "last",
        residual: bool = False,
        metric: str = "manhattan",
        scale: float = 1.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_choice("backend", backend, BACKENDS)
        variant = (cell, bool(bidirectional), pooling, bool(residual), metric, float(scale))
        self.config = NetworkConfig(input_size, groups, widths, hidden_size, dropout, *variant)  # type: ignore[arg-type]
        self._backend = backend
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        widths = self.config.widths
        self.cnn = GroupCNN(input_size, groups, widths, backend, **factory) if groups else None
        self.rnn = _recurrent_layer(self.config, backend, **factory)
        pooled = self.config.pooled_size
        self.output = (
            nn.Linear(pooled + input_size, input_size, False, **factory) if residual else None
        )
        if self.config.is_gated:
            self.gates = nn.Linear(pooled, 1 + SIGNED_GATES, **factory)
            self.register_buffer("signs", torch.empty(SIGNED_GATES, input_size, **factory))
        self.output_size = self.config.output_size
        self.reset_parameters()

    @property
    def backend(self) -> str:
        return self._backend

    @backend.setter
    def backend(self, backend: str) -> None:
        check_choice("backend", backend, BACKENDS)
        self._backend = backend
        for layer in (self.cnn, self.rnn):
            if layer is not None:
                layer.backend = backend

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Starts sentences close together.

        With torch's defaults they start so far apart that exp(-distance) has no gradient.
        """
        if any(parameter.is_meta for parameter in self.parameters()):
            return  # there is nothing to set, and trying imports torch's compiler
        for name, parameter in self.named_parameters():
            if "bias" in name:
                parameter.zero_()
            else:
                parameter.normal_(0, 0.02)
        if self.rnn is not None:
            hidden, weights = self.config.hidden_size, self.rnn.weights
            for weight_ih, bias_ih in zip(weights[0::4], weights[2::4], strict=True):
                # The second gate keeps the old state, and the third proposes the new one.
                bias_ih[hidden : 2 * hidden] = 1
                weight_ih[2 * hidden : 3 * hidden].normal_(0, 0.05 / math.sqrt(weight_ih.shape[1]))
        if self.config.is_gated:
            self.signs.copy_(torch.where(self.signs.normal_() < 0, -1, 1))
        if self.output is not None:
            nn.init.eye_(self.output.weight[:, -self.output_size :])
            if self.rnn is None:
                self.output.weight[:, : -self.output_size] = 0

    def forward(self, xa: Tensor, lengths_a: Lengths, xb: Tensor, lengths_b: Lengths) -> Tensor:
        """The score of each pair of sentences, in [0, 1].

        Args:
            xa: the first sentences' word vectors, [B, T, input_size].
            lengths_a: the words in each, or None if there is no padding.
            xb: the second sentences', whose T may differ.
            lengths_b: the words in each of those.
        """
        sides = [self._checked(xa, lengths_a), self._checked(xb, lengths_b)]
        if xa.shape[0] != xb.shape[0]:
            raise ValueError(f"xa has {xa.shape[0]} sentences, but xb has {xb.shape[0]}")
        if xa.is_cpu:  # joining would copy the padding, and there are no launches to save
            left, right = (self._encode(*side) for side in sides)
        else:
            left, right = self._encode(*_as_one_batch(sides)).tensor_split(2)
        return self.similarity(self.distance(left, right))

    def encode(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        """Sentence vectors, [B, output_size].

        Args:
            x: word vectors, [B, T, input_size].
            lengths: the words in each sentence. What lies beyond never reaches a result.
        """
        out = self._fast_path(x, lengths)
        return self._encode(*self._checked(x, lengths)) if out is None else out

    def encode_packed(self, words: Tensor, lengths: Tensor | Sequence[int]) -> Tensor:
        """As `encode`, with no padding.

        Args:
            words: the sentences' word vectors end to end, [sum(lengths), input_size].
            lengths: the words in each sentence.
        """
        check_words(words, self.config.input_size, packed=True)
        lengths = checked_packed_lengths(lengths, words)
        words = functional.dropout(words, self.config.dropout, self.training)
        return self._sentences(words if self._takes_packed(words) else pad(words, lengths), lengths)

    def encode_ids(self, ids: Tensor, lengths: Lengths, embedding: nn.Module | Tensor) -> Tensor:
        """`encode(embedding(ids), lengths)`, with one product for each distinct word on a CPU.

        Args:
            ids: [B, T]; or [sum(lengths)], with the sentences end to end.
            lengths: the words in each sentence.
            embedding: an `nn.Embedding`, frozen or trained, or its table of vectors.
        """
        if not isinstance(ids, Tensor) or ids.dtype not in (torch.int32, torch.int64):
            given = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
            raise TypeError(f"ids must be a tensor of int32 or int64, not {given}")
        if ids.dim() not in (1, 2) or (ids.dim() == 1 and lengths is None):
            raise ValueError(
                f"ids has shape {tuple(ids.shape)}, but must be [sentences, positions], "
                "or [words] with lengths"
            )
        look_up: Any = embedding
        if isinstance(embedding, Tensor):
            look_up = partial(functional.embedding, weight=embedding)
        if self._takes_ids(ids, embedding):
            words, ends = _packed_ids(ids, lengths)
            distinct, rows = words.unique(return_inverse=True)
            if by_word.saves_work(len(words), len(distinct)):
                return self._encode_by_word(look_up(distinct), rows, ends)
        encode: Any = self.encode if ids.dim() == 2 else self.encode_packed
        return encode(look_up(ids), lengths)

    def distance(self, left: Tensor, right: Tensor) -> Tensor:
        """Between sentence vectors `left` and `right`. Rank by this: scores can underflow."""
        return reference.distance(left, right, self.config.metric)

    def similarity(self, distances: Tensor) -> Tensor:
        """The score, in [0, 1], for each of `distances`."""
        return reference.similarity(distances, self.config.metric, self.config.scale)

    def _fast_path(self, x: Tensor, lengths: Lengths) -> Tensor | None:
        config, cnn, rnn = self.config, child(self, "cnn"), child(self, "rnn")
        if config.pooling != "last" or config.residual or (self.training and config.dropout > 0):
            return None
        if not (cnn and rnn and is_plain(cnn, GroupCNN) and is_plain(rnn, BiGRU, Recurrent)):
            return None
        layers = cnn._filters_and_biases(), cnn.activation, rnn.cell, rnn._registered_weights()
        return fast_path.infer(x, lengths, cnn.backend, self.output_size, *layers)

    def _checked(self, x: Tensor, lengths: Lengths) -> tuple[Tensor, Tensor | None]:
        check_words(x, self.config.input_size)
        return x, checked_lengths(lengths, x)

    def _has_plain_layers(self) -> bool:
        cnn, rnn = child(self, "cnn"), child(self, "rnn")
        return (cnn is None or (is_plain(cnn, GroupCNN) and cnn._has_plain_convs())) and (
            rnn is None or is_plain(rnn, BiGRU, Recurrent)
        )

    def _takes_packed(self, x: Tensor) -> bool:
        return modes.is_eager(x) and is_fused(x, self.backend) and self._has_plain_layers()

    def _takes_ids(self, ids: Tensor, embedding: Any) -> bool:
        if not isinstance(embedding, Tensor) and (
            not is_plain(embedding, nn.Embedding)
            or embedding.max_norm is not None
            or embedding.scale_grad_by_freq
        ):
            return False
        rnn = child(self, "rnn")
        if rnn is None or (self.training and self.config.dropout > 0):
            return False
        weight = next(rnn.parameters())
        covered = modes.allows_fast_path() and modes.is_eager(weight) and weight.itemsize >= 4
        inherits = type(self).encode is HMLGSN.encode
        return covered and inherits and weight.is_cpu and self._takes_packed(ids)

    def _encode_by_word(self, vectors: Tensor, rows: Tensor, lengths: Tensor) -> Tensor:
        cnn, rnn, config = child(self, "cnn"), child(self, "rnn"), self.config
        check_words(vectors[None], config.input_size)
        filters, biases = ([], []) if cnn is None else (cnn.weights, cnn.biases)
        if filters:
            check_filters(vectors, filters, biases)
        biases = biases or [vectors.new_zeros(len(weight)) for weight in filters]
        check_alike(vectors, parameters := [*filters, *biases, *rnn.weights])
        layer = Layer(rnn.cell, "states" if config.is_gated else config.pooling)
        options = (layer, cnn.activation if cnn else "tanh", len(filters))
        read = reference.unit_length(vectors) if config.is_gated else vectors
        kept, final = by_word.EncodeByWord.apply(*options, rows, lengths, read, *parameters)
        if config.is_gated:
            weights = reference.word_weights(self.gates(kept)).to(vectors.dtype)
            means = weighted_means.OfRows.apply(rows, lengths, vectors, weights)
            return reference.sum_of_means(means, self.signs)
        if config.pooling == "last":
            kept = reference.last_states(final[:, :, : rnn.hidden_size])
        if self.output is None:
            return kept
        return self._with_residual(kept, functional.embedding(rows, vectors), lengths)

    def _encode(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        config = self.config
        drops = self.training and config.dropout > 0
        # The kernels skip padding themselves; torch's operators need it taken out.
        uses_torch = drops or config.residual or config.is_gated
        if lengths is not None and uses_torch and self._takes_packed(x):
            lengths = lengths.cpu()
            x = pack(x, lengths)
        return self._sentences(functional.dropout(x, config.dropout) if drops else x, lengths)

    def _sentences(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        if not self.config.is_gated:
            sentences = self._read(x, lengths, self.config.pooling)
            return sentences if self.output is None else self._with_residual(sentences, x, lengths)
        if x.dim() == 3 or lengths is None:
            gates = self._gates(reference.without_padding(x, lengths), lengths)
            return reference.signed_gate_pooling(x, gates, self.signs, lengths)
        weights = reference.word_weights(self._gates(x, lengths))
        return reference.sum_of_means(weighted_means.of_packed(x, weights, lengths), self.signs)

    def _gates(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return child(self, "gates")(self._read(reference.unit_length(x), lengths, "states"))

    def _read(self, x: Tensor, lengths: Tensor | None, keep: str) -> Tensor:
        """The G-CNN, then the recurrent layer's "last" states, their "mean", or all "states"."""
        cnn, rnn = child(self, "cnn"), child(self, "rnn")
        inputs = [x]
        if cnn is not None:
            inputs.append(cnn._run(x, lengths)[0] if is_plain(cnn, GroupCNN) else cnn(x, lengths))
        if rnn is None:
            return _mean(torch.cat(inputs, dim=-1), lengths)
        if is_plain(rnn, BiGRU, Recurrent):
            kept, final = rnn._run(inputs, lengths, keep)
        else:
            states, final = rnn(torch.cat(inputs, dim=-1), lengths)
            kept = _mean(states, lengths) if keep == "mean" else states
        return reference.last_states(final) if keep == "last" else kept

    def _with_residual(self, sentences: Tensor, x: Tensor, lengths: Tensor | None) -> Tensor:
        return child(self, "output")(torch.cat([sentences, _mean(x, lengths)], dim=1))


def _packed_ids(ids: Tensor, lengths: Any) -> tuple[Tensor, Tensor]:
    if ids.dim() == 1:
        return ids, checked_packed_lengths(lengths, ids)
    if (ends := checked_lengths(lengths, ids)) is None:
        return ids.flatten(), torch.full(ids.shape[:1], ids.shape[1], device="cpu")
    return pack(ids, ends := ends.cpu()), ends


def _recurrent_layer(config: NetworkConfig, backend: str, **factory: Any) -> Recurrent | None:
    cell, both_ways = config.cell, config.bidirectional
    arguments = (config.input_size + config.groups, config.hidden_size, backend)
    if cell == "none":
        return None
    if cell == "gru" and both_ways:
        return BiGRU(*arguments, **factory)
    return Recurrent(
        *arguments, cell=cell, bidirectional=both_ways, bias=cell != "paper-gru", **factory
    )


def _mean(x: Tensor, lengths: Tensor | None) -> Tensor:
    if x.dim() == 2 and lengths is not None:
        return mean_of_packed(x, lengths)
    return reference.mean_of_words(x, lengths)


def _as_one_batch(sides: list[tuple[Tensor, Tensor | None]]) -> tuple[Tensor, Tensor]:
    """Both sides padded to one length. Lengths stay on the host if they all came from there."""
    longest = torch.sym_max(sides[0][0].shape[1], sides[1][0].shape[1])
    on_host = all(lengths is None or lengths.is_cpu for _, lengths in sides)
    given = any(lengths is not None for _, lengths in sides)
    device = torch.device("cpu") if on_host and given else sides[0][0].device
    words, ends = [], []
    for x, lengths in sides:
        words.append(functional.pad(x, (0, 0, 0, longest - x.shape[1])))
        if lengths is None:
            ends.append(torch.full(x.shape[:1], x.shape[1], device=device))
        else:
            ends.append(lengths.to(device).clamp(0, x.shape[1]))
    return torch.cat(words), torch.cat(ends)
