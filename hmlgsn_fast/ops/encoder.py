"""The encoder: convolution, recurrence and pooling, from word vectors or from ids."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hmlgsn_fast import reference
from hmlgsn_fast.config import NetworkConfig
from hmlgsn_fast.ops import by_word, route, torch_state
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.backends.torch import kept_of
from hmlgsn_fast.ops.checks import check_alike, check_filters, check_words
from hmlgsn_fast.ops.conv.call import Filters, Options
from hmlgsn_fast.ops.conv.run import convolve
from hmlgsn_fast.ops.derivatives import TwiceDifferentiable, joined
from hmlgsn_fast.ops.lengths import (
    Lengths,
    checked_lengths,
    checked_unpadded_lengths,
    mean_of_words,
    pad,
    unpad,
)
from hmlgsn_fast.ops.packed import Packed
from hmlgsn_fast.ops.rnn.call import Layer, Stack
from hmlgsn_fast.ops.rnn.run import recur

_NO_FILTERS, _ONLY_CPU = Filters((), (), Options("identity")), route.Coverage()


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
    if net.rnn is None or net.dropout or torch_state.in_autocast() or not _takes_unpadded(net, ids):
        return None
    config, cnn, rnn = net.config, net.cnn or _NO_FILTERS, net.rnn
    if isinstance(cnn.weights, Packed) or isinstance(rnn.weights, Packed):
        return None
    ids, lengths = _unpadded_ids(ids, lengths)
    distinct, rows = ids.unique(return_inverse=True)
    if rnn.weights[0].itemsize < 4 or not by_word.saves_work(len(ids), len(distinct)):
        return None
    vectors = look_up(distinct)
    taken = route.choose((vectors, *cnn.weights, *cnn.biases, *rnn.weights), rnn.backend, _ONLY_CPU)
    if taken.kernels is not cpu:
        return None
    check_words(vectors[None], config.input_size)
    if cnn.weights:
        check_filters(vectors, cnn.weights, cnn.biases)
    tensors = by_word.Tracked(
        vectors=[reference.unit_length(vectors) if config.is_gated else vectors],
        filters=cnn.weights,
        biases=cnn.biases or [vectors.new_zeros(len(weight)) for weight in cnn.weights],
        weights=rnn.weights,
    )
    check_alike(vectors, joined(tensors))

    keep = "states" if config.is_gated else config.pooling
    stack = Stack(rnn.cell, keep, finals=0, directions=rnn.directions)
    kept = by_word.encode(by_word.Call(stack, cnn.options, rows, lengths, tensors), taken)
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


def _unpadded_ids(ids: Tensor, lengths: Any) -> tuple[Tensor, Tensor]:
    if ids.dim() == 1:
        return ids, checked_unpadded_lengths(lengths, ids)
    if (lengths := checked_lengths(lengths, ids)) is None:
        lengths = torch.full(ids.shape[:1], ids.shape[1], device="cpu")
    return unpad(ids, lengths.cpu()), lengths.cpu()


def _takes_unpadded(net: Network, x: Tensor) -> bool:
    """Whether each layer will run on the CPU kernels."""
    backends = set()
    for layer in (net.cnn, net.rnn):
        if type(layer) in (Filters, Layer):
            backends.add(layer.backend)
        elif layer is not None:
            return False
    for backend in backends or ["auto"]:
        if not x.is_cpu or route.choose((x,), backend, _ONLY_CPU).kernels is not cpu:
            return False
    return True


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
        return recur(rnn.call(inputs, lengths, keep))[0]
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


def _gathered(lengths: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor]:
    rows, vectors, weights = inputs
    return (_weighted_means(vectors[rows], weights, lengths),)
