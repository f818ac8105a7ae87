"""The whole model in plain torch: the specification that every kernel is tested against.

Equation numbers are those of the 2020 HM-LGSN paper. `x` is [sentences, positions, features], and
`lengths` counts each sentence's words; None means that there is no padding.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from hmlgsn_fast.cells import CELLS, GRU

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "identity": lambda values: values,
}


def without_padding(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Zeros past each sentence's end. A product with a mask would keep NaN."""
    if lengths is None:
        return x
    real = torch.arange(x.shape[1], device=x.device) < lengths.to(x.device)[:, None]
    return torch.where(real[:, :, None], x, 0)


def conv_max_with_winner(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor] | None = None,
    lengths: Tensor | None = None,
    activation: str = "tanh",
) -> tuple[Tensor, Tensor]:
    """Equations 2 to 6: the local features, and which width gave each."""
    words = without_padding(x, lengths).transpose(1, 2)
    per_width = [
        conv1d(words, weight, biases[i] if biases else None) for i, weight in enumerate(weights)
    ]
    return max_over_widths(per_width, lengths, activation)


def max_over_widths(
    per_width: Sequence[Tensor], lengths: Tensor | None, activation: str
) -> tuple[Tensor, Tensor]:
    """From each width's sums, [sentences, groups, positions]."""
    activated = [ACTIVATIONS[activation](sums) for sums in per_width]
    local, winner = torch.stack(activated).transpose(2, 3).max(dim=0)
    return without_padding(local, lengths), without_padding(winner, lengths).to(torch.uint8)


def multi_width_conv_max(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor] | None = None,
    lengths: Tensor | None = None,
    activation: str = "tanh",
) -> Tensor:
    return conv_max_with_winner(x, weights, biases, lengths, activation)[0]


def conv1d(words: Tensor, weight: Tensor, bias: Tensor | None, padding: str = "same") -> Tensor:
    if padding == "valid":
        return functional.conv1d(words, weight, bias)
    if words.numel() == 0 or weight.numel() == 0:  # torch refuses these
        empty_sum = weight.sum(2) @ words
        return empty_sum if bias is None else empty_sum + bias[:, None]
    # Explicit zeros: whether torch multiplies its own padding by a NaN weight varies by device.
    reach = ((weight.shape[2] - 1) // 2, weight.shape[2] // 2)
    return functional.conv1d(functional.pad(words, reach), weight, bias)


def window_counts(x: Tensor, lengths: Tensor | None, span: int) -> Tensor:
    """Of windows that need `span` words. A shorter sentence has one, and an empty one has none."""
    ends = torch.full((x.shape[0],), x.shape[1], device=x.device) if lengths is None else lengths
    ends = ends.to(x.device).clamp(0, x.shape[1])
    return (ends - span + 1).clamp(min=1).minimum(ends)


def conv_bank(
    x: Tensor,
    convs: Sequence[Callable[[Tensor], Tensor]],
    widths: Sequence[int],
    lengths: Tensor | None,
    activation: str,
    pool: str,
    padding: str,
) -> tuple[Tensor, Tensor | None]:
    """The classic text CNN: the max over "words" and which window gave it, or over "nothing".

    `convs` are like `nn.Conv1d`, and apply `padding` themselves. The widths lie side by side.
    """
    positions = x.shape[1]
    # A recorded graph must suit every T, so it always makes room for the widest window.
    recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()
    masked = recorded or lengths is not None or positions == 0
    words = without_padding(x, lengths).transpose(1, 2)
    per_width = []
    for conv, width in zip(convs, widths, strict=True):
        span = width if padding == "valid" else 1
        room = span if recorded else max(span - positions, 0)
        sums = conv(functional.pad(words, (0, room)) if room else words).transpose(1, 2)
        if masked:
            windows = window_counts(x, lengths, span)
            sums = without_padding(sums, windows)
        if pool == "nothing":
            per_width.append((functional.pad(sums, (0, 0, 0, positions - sums.shape[1])),))
            continue
        if masked:
            real = torch.arange(sums.shape[1], device=x.device) < windows.clamp(min=1)[:, None]
            sums = torch.where(real[:, :, None], sums, -torch.inf)
        per_width.append(sums.max(dim=1))  # type: ignore[arg-type]
    # Every activation is monotonic and keeps zero, so it can come last.
    out = ACTIVATIONS[activation](torch.cat([each[0] for each in per_width], dim=-1)).contiguous()
    return out, None if pool == "nothing" else torch.cat([each[-1] for each in per_width], dim=-1)


def gru_step(x: Tensor, state: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """cuDNN's cell, which is `nn.GRU`'s."""
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    reset_x, update_x, new_x = functional.linear(x, weight_ih, bias_ih).chunk(3, dim=1)
    reset_h, update_h, new_h = functional.linear(state, weight_hh, bias_hh).chunk(3, dim=1)
    reset, update = torch.sigmoid(reset_x + reset_h), torch.sigmoid(update_x + update_h)
    return (1 - update) * torch.tanh(new_x + reset * new_h) + update * state


def paper_gru_step(x: Tensor, state: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Equations 7 to 10: no biases, and the reset gate comes before the product."""
    reset_x, update_x, new_x = functional.linear(x, weights[0]).chunk(3, dim=1)
    reset_w, update_w, new_w = weights[1].chunk(3)
    reset = torch.sigmoid(reset_x + state @ reset_w.T)
    update = torch.sigmoid(update_x + state @ update_w.T)
    return (1 - update) * state + update * torch.tanh(new_x + (reset * state) @ new_w.T)


def lstm_step(x: Tensor, state: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """`nn.LSTM`'s cell. Its state is the hidden state, then the cell state."""
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    hidden, cell = state.chunk(2, dim=1)
    gates = functional.linear(x, weight_ih, bias_ih) + functional.linear(hidden, weight_hh, bias_hh)
    input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4, dim=1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * cell_gate.tanh()
    return torch.cat([output_gate.sigmoid() * cell.tanh(), cell], dim=1)


_STEPS = {name: globals()[cell.step] for name, cell in CELLS.items()}


def stepwise_rnn(
    x: Tensor,
    lengths: Tensor | None,
    weights: Sequence[Tensor],
    cell: str = GRU.name,
    initial: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Equations 12 to 14, a word at a time: states [B, T, directions * H] and final ones.

    `weights` holds torch's four tensors for each direction. With `initial` states,
    [directions, B, state], the final ones are as wide. Every torch transform applies.
    """
    if x.numel() == 0:
        nothing, zeros = _no_words(x, weights)
        return nothing, zeros if initial is None else initial
    words, hidden = without_padding(x, lengths).unbind(1), weights[1].shape[1]
    ends = None if lengths is None else lengths.to(x.device)[:, None]
    states, final = [], []
    for backward in range(len(weights) // 4):
        size = CELLS[cell].states * hidden
        state = x.new_zeros(x.shape[0], size) if initial is None else initial[backward]
        after = [state] * len(words)
        for t in reversed(range(len(words))) if backward else range(len(words)):
            stepped = _STEPS[cell](words[t], state, weights[4 * backward : 4 * backward + 4])
            after[t] = state = stepped if ends is None else torch.where(t < ends, stepped, state)
        states.append(torch.stack(after, dim=1)[:, :, :hidden])
        final.append(state[:, :hidden] if initial is None else state)
    return without_padding(torch.cat(states, dim=2), lengths), torch.stack(final)


def torch_operator(cell: str, words: Sequence[Any], initial: Sequence[Tensor], *rest: Any) -> Any:
    """`torch.gru` or `torch.lstm`, which take a lone state as it is."""
    operator = getattr(torch, str(CELLS[cell].operator))
    return operator(*words, initial[0] if len(initial) == 1 else list(initial), *rest)


def packed_rnn(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor], cell: str = GRU.name
) -> tuple[Tensor, Tensor]:
    """The same from `nn.GRU`'s or `nn.LSTM`'s own operator, on packed input."""
    if x.numel() == 0:
        return _no_words(x, weights)
    sentences, positions, _ = x.shape
    ends = torch.full((sentences,), positions) if lengths is None else lengths.clamp(0, positions)
    words = without_padding(x, lengths)
    # An empty sentence cannot be packed, so it gets one word, and zero states afterwards.
    packed = pack_padded_sequence(words, ends.cpu().clamp(min=1), True, enforce_sorted=False)
    directions = len(weights) // 4
    zeros = x.new_zeros(directions, sentences, weights[1].shape[1])
    options = (True, 1, 0.0, torch.is_grad_enabled(), directions == 2)
    states, final, *_ = torch_operator(
        cell, packed[:2], [zeros] * CELLS[cell].states, weights, *options
    )
    states, _ = pad_packed_sequence(packed._replace(data=states), True, total_length=positions)
    final = torch.where(ends.to(x.device)[:, None] > 0, final[:, packed.unsorted_indices], 0)
    return without_padding(states, lengths), final


def _no_words(x: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Empty states and zero final ones, still joined to `x` for the sake of backward."""
    states = [x @ weight[: weights[1].shape[1]].T for weight in weights[::4]]
    return torch.cat(states, dim=2), torch.stack(states).sum(2)


def mean_of_words(x: Tensor, lengths: Tensor | None) -> Tensor:
    total = without_padding(x, lengths).sum(1)
    if lengths is None:
        return total / max(x.shape[1], 1)
    return total / lengths.to(x.device).clamp(1, max(x.shape[1], 1))[:, None]


def last_states(final: Tensor) -> Tensor:
    """Equation 15: the final backward state, then the final forward state."""
    return torch.cat(final.unbind()[::-1], dim=1)


def unit_length(x: Tensor) -> Tensor:
    """A zero vector stays zero, with a finite gradient."""
    norms = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return x / torch.where(norms > 0, norms, 1).to(x.dtype)


def word_weights(gates: Tensor) -> Tensor:
    """A word's first gate is the logarithm of its weight. The others keep their sign."""
    return torch.cat([gates[..., :1].exp(), gates[..., 1:]], dim=-1)


def sum_of_means(means: Tensor, signs: Tensor) -> Tensor:
    """From [sentences, gates, features]: mean k gets fixed signs, and is rolled by k features.

    That signed permutation leaves it almost orthogonal to the other means.
    """
    rolled = ((means[:, k] * signs[k - 1]).roll(k, dims=1) for k in range(1, means.shape[1]))
    return sum(rolled, means[:, 0])


def signed_gate_pooling(x: Tensor, gates: Tensor, signs: Tensor, lengths: Tensor | None) -> Tensor:
    """Not in the paper: a mean of the word vectors for each gate, weighted by that gate."""
    x, weights = without_padding(x, lengths), word_weights(without_padding(gates, lengths))
    means = [mean_of_words(weight[:, :, None] * x, lengths) for weight in weights.unbind(2)]
    return sum_of_means(torch.stack(means, dim=1), signs)


def encode(net: Any, x: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Sentence vectors from the parameters of `net`, an `HMLGSN`, without dropout."""
    config = net.config
    words = unit_length(without_padding(x, lengths)) if config.is_gated else x
    if net.cnn is not None:
        local = multi_width_conv_max(words, net.cnn.weights, net.cnn.biases, lengths)
        words = torch.cat([words, local], dim=2)  # equation 11
    if net.rnn is None:
        sentence = mean_of_words(words, lengths)
    else:
        run = packed_rnn if CELLS[config.cell].operator else stepwise_rnn
        states, final = run(words, lengths, net.rnn.weights, config.cell)
        if config.is_gated:
            return signed_gate_pooling(x, net.gates(states), net.signs, lengths)
        last = config.pooling == "last"
        sentence = last_states(final) if last else mean_of_words(states, lengths)
    if config.residual:
        sentence = net.output(torch.cat([sentence, mean_of_words(x, lengths)], dim=1))
    return sentence


def distance(left: Tensor, right: Tensor, metric: str = "manhattan") -> Tensor:
    if metric == "cosine":
        # 1 - cos, in the form that is exactly 0 for equal vectors.
        apart = functional.normalize(left, dim=-1) - functional.normalize(right, dim=-1)
        one_is_zero = left.any(-1) != right.any(-1)  # an empty text is like no other
        return torch.where(one_is_zero, 1, apart.square().sum(-1) / 2)
    return torch.linalg.vector_norm(left - right, ord=1 if metric == "manhattan" else 2, dim=-1)


def similarity(distances: Tensor, metric: str = "manhattan", scale: float = 1.0) -> Tensor:
    """Equation 16."""
    return (1 - distances / 2).clamp(min=0) if metric == "cosine" else torch.exp(-scale * distances)
