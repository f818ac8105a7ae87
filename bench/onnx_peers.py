"""The same model as ONNX Runtime graphs, on one thread."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from .torch_peers import ShiftedAdds


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add(self, kind: str, *inputs: Any, output: int = 0, **attributes: Any) -> str:
        """Adds a node, and names one of its outputs. Inputs that are not names become constants."""
        name = f"node{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(helper.make_node(kind, names, [""] * output + [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = value.detach().numpy() if isinstance(value, Tensor) else np.array(value, np.int64)
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def session(self, output: str, *input_names: str) -> Callable[..., np.ndarray]:
        types = {"x": (TensorProto.FLOAT, [None] * 3), "lengths": (TensorProto.INT32, [None])}
        inputs = [helper.make_tensor_value_info(name, *types[name]) for name in input_names]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "peer", inputs, outputs, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        return lambda *arrays: session.run(None, dict(zip(input_names, arrays, strict=True)))[0]


def convs(graph: Graph, layers: Sequence[nn.Conv1d]) -> str:
    words = graph.add("Transpose", "x", perm=[0, 2, 1])
    sums = [
        graph.add("Conv", words, conv.weight, conv.bias, pads=[conv.kernel_size[0] // 2] * 2)
        for conv in layers
    ]
    return graph.add("Transpose", graph.add("Tanh", graph.add("Max", *sums)), perm=[0, 2, 1])


def shifted_adds(graph: Graph, layers: Sequence[nn.Conv1d]) -> str:
    joined = ShiftedAdds(layers)
    reach, column, sums = max(joined.widths) // 2, 0, []
    taps = graph.add("Pad", graph.add("MatMul", "x", joined.weight), [0, reach, 0, 0, reach, 0])
    for width, bias in zip(joined.widths, joined.biases, strict=True):
        parts = []
        for start in range(reach - width // 2, reach + width // 2 + 1):
            ends = [start - 2 * reach or 2**62, column + joined.groups]
            parts.append(graph.add("Slice", taps, [start, column], ends, [1, 2]))
            column += joined.groups
        sums.append(graph.add("Add", graph.add("Sum", *parts), bias))
    return graph.add("Tanh", graph.add("Max", *sums))


FORMS = {"ONNX Runtime, Conv": convs, "ONNX Runtime, one product": shifted_adds}


def layer(form: str, layers: Sequence[nn.Conv1d]) -> Callable[..., np.ndarray]:
    graph = Graph()
    return graph.session(FORMS[form](graph, layers), "x")


def encoder(form: str, layers: Sequence[nn.Conv1d], gru: nn.GRU) -> Callable[..., np.ndarray]:
    def both_ways(name: str) -> Tensor:
        """ONNX has the update gate first."""
        gates = [getattr(gru, name + suffix).chunk(3) for suffix in ("_l0", "_l0_reverse")]
        return torch.stack([torch.cat([update, reset, new]) for reset, update, new in gates])

    graph = Graph()
    words = graph.add("Concat", "x", FORMS[form](graph, layers), axis=2)
    final = graph.add(
        "GRU",
        graph.add("Transpose", words, perm=[1, 0, 2]),
        both_ways("weight_ih"),
        both_ways("weight_hh"),
        torch.cat([both_ways("bias_ih"), both_ways("bias_hh")], dim=1),
        "lengths",
        output=1,
        direction="bidirectional",
        hidden_size=gru.hidden_size,
        linear_before_reset=1,
    )
    halves = [graph.add("Gather", final, direction, axis=0) for direction in (1, 0)]
    return graph.session(graph.add("Concat", *halves, axis=1), "x", "lengths")
