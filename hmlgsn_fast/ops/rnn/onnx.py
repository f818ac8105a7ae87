"""A recurrent layer as ONNX's own GRU or LSTM node, for both of torch's exporters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hmlgsn_fast import reference
from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.ops.weights import directions_of


def rnn_node(weights: Sequence[Tensor], cell: str) -> tuple[str, list[Tensor], dict[str, Any]]:
    """The operator's name, its inputs W, R and B, and its attributes."""
    hidden = int(directions_of(weights)[0].weight_hh.shape[1])
    directions = directions_of([_in_onnx_order(weight, cell, hidden) for weight in weights])
    weight_ih, weight_hh, bias_ih, bias_hh = map(torch.stack, zip(*directions, strict=True))
    attributes = {
        "hidden_size": hidden,
        "direction": "bidirectional" if len(directions) == 2 else "forward",
        **CELLS[cell].onnx_attributes,
    }
    inputs = [weight_ih, weight_hh, torch.cat([bias_ih, bias_hh], dim=1)]
    return CELLS[cell].onnx_node, inputs, attributes


def rnn(
    x: Tensor, lengths: Tensor | None, weights: Sequence[Tensor], cell: str
) -> tuple[Tensor, Tensor]:
    """What `reference.stepwise_rnn` returns, while an exporter records."""
    kind, inputs, attributes = rnn_node(weights, cell)
    inputs.insert(0, reference.without_padding(x, lengths).transpose(0, 1))
    if lengths is not None:
        # Runtimes differ on a length of 0, so an empty sentence runs one step and is zeroed after.
        inputs.append(lengths.clamp(min=1).int())
    shape = (len(directions_of(weights)), x.shape[0], attributes["hidden_size"])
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
    gates = [(weight[i * hidden : (i + 1) * hidden], sign) for i, sign in CELLS[cell].onnx_gates]
    return torch.cat([gate if sign > 0 else -gate for gate, sign in gates])
