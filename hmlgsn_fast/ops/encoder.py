"""The encoder: convolution, recurrence and pooling, from word vectors or from ids."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hmlgsn_fast import reference
from hmlgsn_fast.config import NetworkConfig
from hmlgsn_fast.ops import by_word, dispatch, route
from hmlgsn_fast.ops.backends.torch import kept_of
from hmlgsn_fast.ops.checks import check_alike, check_filters, check_words
from hmlgsn_fast.ops.conv import Filters, convolve
from hmlgsn_fast.ops.lengths import (
    Lengths,
    checked_lengths,
    checked_unpadded_lengths,
    mean_of_words,
    pad,
    unpad,
)
from hmlgsn_fast.ops.library import TwiceDifferentiable
from hmlgsn_fast.ops.rnn import Stack
from hmlgsn_fast.ops.rnn_layer import Layer, recur


class Network(NamedTuple):
    """All that `HMLGSN` computes from. A layer is its parameters, or a module to call, or None."""

    config: NetworkConfig
    dropout: float  # 0 outside training
    cnn: Any  # Filters
    rnn: Any  # Layer
    output: Any
    gates: Any
    signs: Any


def encode(net: Network, x: Tensor, lengths: Lengths) -> Tensor:
    """Sentence vectors, from padded words."""
    config = net.config
    check_words(x, config.input_size)
    uses_torch = net.dropout or net.output is not None or net.gates is not None
    if not uses_torch and type(net.rnn) is Layer and type(net.cnn) is Filters:
        return _read(net, x, lengths, config.pooling)  # the operators check the lengths
    lengths = checked_lengths(lengths, x)
    # The kernels skip padding themselves; torch's operators need it taken out.
    if lengths is not None and uses_torch and _takes_unpadded(net, x):
        x = unpad(x, lengths := lengths.cpu())
    return _sentences(net, functional.dropout(x, net.dropout) if net.dropout else x, lengths)


def encode_unpadded(net: Network, words: Tensor, lengths: Any) -> Tensor:
    check_words(words, net.config.input_size, unpadded=True)
    lengths = checked_unpadded_lengths(lengths, words)
    words = functional.dropout(words, net.dropout)
    return _sentences(net, words if _takes_unpadded(net, words) else pad(words, lengths), lengths)


def encode_by_word(
    net: Network, ids: Tensor, lengths: Any, look_up: Callable[[Tensor], Tensor]
) -> Tensor | None:
    """With one product for each distinct word. None where that cannot be, or would save nothing."""
    if net.rnn is None or net.dropout or route.in_autocast() or not _takes_unpadded(net, ids):
        return None
    if any(layer and layer.packed for layer in (net.cnn, net.rnn)):
        return None
    config, (weights, cell, *_) = net.config, net.rnn
    filters, biases, (activation, *_), *_ = net.cnn or ((), (), ["identity"])
    if ids.dim() == 1:
        lengths = checked_unpadded_lengths(lengths, ids)
    else:
        lengths = checked_lengths(lengths, ids)
        lengths = (
            torch.full(ids.shape[:1], ids.shape[1], device="cpu")
            if lengths is None
            else lengths.cpu()
        )
        ids = unpad(ids, lengths)
    distinct, rows = ids.unique(return_inverse=True)
    if weights[0].itemsize < 4 or not by_word.saves_work(len(ids), len(distinct)):
        return None
    vectors = look_up(distinct)
    if (taken := route.choose((vectors, *filters, *biases, *weights))) not in route.EAGER:
        return None
    check_words(vectors[None], config.input_size)
    if filters:
        check_filters(vectors, filters, biases)
    biases = biases or [vectors.new_zeros(len(weight)) for weight in filters]
    check_alike(vectors, parameters := [*filters, *biases, *weights])

    stack = Stack(cell, "states" if config.is_gated else config.pooling, 0, len(weights) // 4)
    read = reference.unit_length(vectors) if config.is_gated else vectors
    options = (taken, stack, activation, len(filters))
    kept = by_word.EncodeByWord.apply(*options, rows, lengths, read, *parameters)
    if config.is_gated:
        gates = reference.word_weights(net.gates(kept)).to(vectors.dtype)
        means = _means_of_rows(rows, lengths, vectors, gates)
        return reference.sum_of_means(means, net.signs)
    if net.output is None:
        return kept
    return _with_residual(net, kept, functional.embedding(rows, vectors), lengths)


def gates_of(net: Network, x: Tensor, lengths: Tensor | None) -> Tensor:
    """Each word's signed gates."""
    words = x if x.dim() == 2 else reference.without_padding(x, lengths)
    return net.gates(_read(net, reference.unit_length(words), lengths, "states"))


def _takes_unpadded(net: Network, x: Tensor) -> bool:
    """Whether each layer will run on the CPU kernels."""
    if not x.is_cpu or route.choose((x,)) not in route.EAGER:
        return False
    cnn, rnn = net.cnn, net.rnn
    return (cnn is None or (type(cnn) is Filters and dispatch.is_cpu(cnn.backend, x))) and (
        rnn is None or (type(rnn) is Layer and dispatch.is_cpu(rnn.backend, x))
    )


def _sentences(net: Network, x: Tensor, lengths: Tensor | None) -> Tensor:
    if not net.config.is_gated:
        sentences = _read(net, x, lengths, net.config.pooling)
        return sentences if net.output is None else _with_residual(net, sentences, x, lengths)
    gates = gates_of(net, x, lengths)
    if x.dim() == 3 or lengths is None:
        return reference.signed_gate_pooling(x, gates, net.signs, lengths)
    means = _weighted_means(x, reference.word_weights(gates), lengths)
    return reference.sum_of_means(means, net.signs)


def _read(net: Network, x: Tensor, lengths: Any, keep: str) -> Tensor:
    """The G-CNN, then the recurrent layer's "last" states, their "mean", or all "states"."""
    cnn, rnn, inputs = net.cnn, net.rnn, [x]
    if cnn is not None:
        inputs.append(convolve(cnn, x, lengths)[0] if type(cnn) is Filters else cnn(x, lengths))
    if type(rnn) is Layer:
        return recur(rnn, inputs, lengths, keep)[0]
    words = torch.cat(inputs, dim=-1)
    if rnn is None:
        return mean_of_words(words, lengths)
    states, final = rnn(words, lengths)
    return kept_of(states, final, lengths, keep)


def _with_residual(net: Network, sentences: Tensor, x: Tensor, lengths: Tensor | None) -> Tensor:
    return net.output(torch.cat([sentences, mean_of_words(x, lengths)], dim=1))


def _weighted_means(words: Tensor, weights: Tensor, lengths: Tensor) -> Tensor:
    """[sentences, means, features], from `words` [words, features] and `weights` [words, means]."""
    means = [mean_of_words(words * weight[:, None], lengths) for weight in weights.unbind(1)]
    return torch.stack(means, dim=1)


def _means_of_rows(rows: Tensor, lengths: Tensor, vectors: Tensor, weights: Tensor) -> Tensor:
    """`_weighted_means(vectors[rows], weights, lengths)`, without a copy of each word's vector."""
    starts = lengths.cumsum(0) - lengths
    sums = [
        functional.embedding_bag(rows, vectors, starts, mode="sum", per_sample_weights=weight)
        for weight in weights.T.contiguous()
    ]
    means = torch.stack(sums, dim=1) / lengths.clamp(min=1)[:, None, None]
    return TwiceDifferentiable.apply(_gathered, 1, lengths, means, rows, vectors, weights)[0]


def _gathered(lengths: Tensor, rows: Tensor, vectors: Tensor, weights: Tensor) -> tuple[Tensor]:
    return (_weighted_means(vectors[rows], weights, lengths),)
