"""The whole network: word vectors in, sentence vectors and scores out."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.nn import functional
from torch.types import Device

from hmlgsn_fast import cells, reference
from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.config import SIGNED_GATES, NetworkConfig
from hmlgsn_fast.nn.attributes import as_fx_node, is_plain
from hmlgsn_fast.nn.group_cnn import GroupCNN
from hmlgsn_fast.nn.recurrent import BiGRU, Recurrent
from hmlgsn_fast.ops import encoder
from hmlgsn_fast.ops.checks import check_words
from hmlgsn_fast.ops.dispatch import BACKENDS
from hmlgsn_fast.ops.lengths import Lengths, checked_lengths, with_valid_padding
from hmlgsn_fast.ops.weights import directions_of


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
            hidden = self.config.hidden_size
            for weight_ih, _, bias_ih, _ in directions_of(self.rnn.weights):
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
        if isinstance(xa, Proxy):
            return as_fx_node(self, "forward", xa, lengths_a, xb, lengths_b)
        net, sides = self._kernel_network(), [(xa, lengths_a), (xb, lengths_b)]
        for x, _ in sides:
            check_words(x, self.config.input_size)
        if xa.shape[0] != xb.shape[0]:
            raise ValueError(f"xa has {xa.shape[0]} sentences, but xb has {xb.shape[0]}")
        if xa.is_cpu:  # joining would copy the padding, and there are no launches to save
            left, right = (encoder.encode(net, *side) for side in sides)
        else:
            both = _as_one_batch([(x, checked_lengths(lengths, x)) for x, lengths in sides])
            left, right = encoder.encode(net, *both).tensor_split(2)
        return self.similarity(self.distance(left, right))

    def encode(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        """Sentence vectors, [B, output_size].

        Args:
            x: word vectors, [B, T, input_size].
            lengths: the words in each sentence. What lies beyond never reaches a result.
        """
        if isinstance(x, Proxy):
            return as_fx_node(self, "encode", x, lengths)
        return encoder.encode(self._kernel_network(), x, lengths)

    def encode_packed(self, words: Tensor, lengths: Tensor | Sequence[int]) -> Tensor:
        """As `encode`, with no padding.

        Args:
            words: the sentences' word vectors end to end, [sum(lengths), input_size].
            lengths: the words in each sentence.
        """
        return encoder.encode_unpadded(self._kernel_network(), words, lengths)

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
        vocabulary = getattr(embedding, "num_embeddings", None)
        if isinstance(embedding, Tensor):
            look_up, vocabulary = partial(functional.embedding, weight=embedding), len(embedding)
        if type(self).encode is HMLGSN.encode and _is_a_table(embedding):
            sentences = encoder.encode_by_word(self._kernel_network(), ids, lengths, look_up)
            if sentences is not None:
                return sentences
        encode: Any = self.encode if ids.dim() == 2 else self.encode_packed
        return encode(look_up(with_valid_padding(ids, lengths, vocabulary)), lengths)

    def distance(self, left: Tensor, right: Tensor) -> Tensor:
        """Between sentence vectors `left` and `right`. Rank by this: scores can underflow."""
        return reference.distance(left, right, self.config.metric)

    def similarity(self, distances: Tensor) -> Tensor:
        """The score, in [0, 1], for each of `distances`."""
        return reference.similarity(distances, self.config.metric, self.config.scale)

    def _kernel_network(self) -> encoder.Network:
        children: Any = self._modules
        config, cnn, rnn = self.config, children.get("cnn"), children.get("rnn")
        if cnn is not None and is_plain(cnn, GroupCNN):
            cnn = cnn._kernel_filters() or cnn
        if rnn is not None and is_plain(rnn, BiGRU, Recurrent):
            rnn = rnn._kernel_layer()
        gates = children.get("gates")
        ending = (children.get("output"), gates, None if gates is None else self.signs)
        return encoder.Network(config, config.dropout if self.training else 0, cnn, rnn, *ending)


def _is_a_table(embedding: Any) -> bool:
    """Whether looking a word up once is as good as looking it up each time."""
    return isinstance(embedding, Tensor) or (
        is_plain(embedding, nn.Embedding)
        and embedding.max_norm is None
        and not embedding.scale_grad_by_freq
    )


def _recurrent_layer(config: NetworkConfig, backend: str, **factory: Any) -> Recurrent | None:
    cell, both_ways = config.recurrence, config.bidirectional
    arguments = (config.input_size + config.groups, config.hidden_size, backend)
    if cell is None:
        return None
    if cell is cells.GRU and both_ways:
        return BiGRU(*arguments, **factory)
    return Recurrent(
        *arguments, cell=cell.name, bidirectional=both_ways, bias=cell.has_biases, **factory
    )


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
