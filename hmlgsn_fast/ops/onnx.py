"""A recurrent layer as ONNX's own GRU or LSTM node, for both of torch's exporters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast import reference

# Where ONNX wants each of torch's gates: update, reset, new; and input, output, forget, cell.
_GATE_ORDER = {"gru": [1, 0, 2], "paper-gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


def rnn_node(weights: Sequence[Tensor], cell: str) -> tuple[str, list[Tensor], dict[str, Any]]:
    """The operator's name, its inputs W, R and B, and its attributes."""
    hidden = int(weights[1].shape[1])
    ordered = [_in_onnx_order(weight, cell, hidden) for weight in weights]
    weight_ih, weight_hh, bias_ih, bias_hh = (torch.stack(ordered[kind::4]) for kind in range(4))
    attributes = {
        "hidden_size": hidden,
        "direction": "bidirectional" if len(weights) == 8 else "forward",
        **({"linear_before_reset": 1} if cell == "gru" else {}),
    }
    inputs = [weight_ih, weight_hh, torch.cat([bias_ih, bias_hh], dim=1)]
    return "LSTM" if cell == "lstm" else "GRU", inputs, attributes


def rnn(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor], cell: str
) -> tuple[Tensor, Tensor]:
    """What `reference.stepwise_rnn` returns, while an exporter records."""
    kind, inputs, attributes = rnn_node(weights, cell)
    inputs.insert(0, reference.without_padding(x, lengths).transpose(0, 1))
    if lengths is not None:
        # Runtimes differ on a length of 0, so an empty sentence runs one step and is zeroed after.
        inputs.append(lengths.clamp(min=1).int())
    shape = (len(weights) // 4, x.shape[0], attributes["hidden_size"])
    if torch.jit.is_tracing():
        states, final = _Node.apply(kind, attributes, *inputs)
    else:
        states, final = torch.onnx.ops.symbolic_multi_out(
            kind, inputs, attributes, dtypes=[x.dtype] * 2, shapes=[(x.shape[1], *shape), shape]
        )
    if lengths is not None:
        final = torch.where(lengths[:, None] > 0, final, 0)
    return reference.without_padding(states.permute(2, 0, 1, 3).flatten(2), lengths), final


class _Node(torch.autograd.Function):
    """For the TorchScript exporter, which needs only the shapes of what `forward` returns."""

    @staticmethod
    def forward(
        ctx: Any,
        kind: str,
        attributes: dict[str, Any],
        words: Tensor,
        weight_ih: Tensor,
        *_: Tensor,
    ) -> tuple[Tensor, Tensor]:
        shape = (weight_ih.shape[0], words.shape[1], attributes["hidden_size"])
        return words.new_zeros(words.shape[0], *shape), words.new_zeros(shape)

    @staticmethod
    def symbolic(graph: Any, kind: str, attributes: dict[str, Any], *inputs: Any) -> Any:
        typed = {
            name + ("_s" if isinstance(value, str) else "_i"): value
            for name, value in attributes.items()
        }
        return tuple(graph.op(kind, *inputs, outputs=2, **typed))


def _in_onnx_order(weight: Tensor, cell: str, hidden: int) -> Tensor:
    first, *rest = (weight[gate * hidden : (gate + 1) * hidden] for gate in _GATE_ORDER[cell])
    # The paper's update gate weighs the new state, ONNX's the old: 1 - sigmoid(a) = sigmoid(-a).
    return torch.cat([-first if cell == "paper-gru" else first, *rest])
