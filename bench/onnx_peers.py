"""The same model as ONNX Runtime graphs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import torch

import hmlgsn_fast as hf
from hmlgsn_fast.inference.export import local_features, recurrence
from hmlgsn_fast.inference.onnx_graph import TYPES, Graph

from .torch_peers import ShiftedAdds

SIGNATURES = {"x": (TYPES.FLOAT, [None] * 3), "lengths": (TYPES.INT32, [None])}


def session(graph: Graph, output: str, rank: int, *inputs: str) -> Callable[..., np.ndarray]:
    signature = {name: SIGNATURES[name] for name in inputs}
    model = graph.serialize(signature, {output: (TYPES.FLOAT, [None] * rank)}, {})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = torch.get_num_threads(), 1
    runtime = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda *arrays: runtime.run(None, dict(zip(inputs, arrays, strict=True)))[0]


def shifted_adds(graph: Graph, cnn: hf.GroupCNN, x: str) -> str:
    joined = ShiftedAdds(cnn.to_convs())
    reach, column, sums = max(joined.widths) // 2, 0, []
    taps = graph.op("Pad", graph.op("MatMul", x, joined.weight), [0, reach, 0, 0, reach, 0])
    for width, bias in zip(joined.widths, joined.biases, strict=True):
        parts = []
        for start in range(reach - width // 2, reach + width // 2 + 1):
            ends = [start - 2 * reach or 2**62, column + joined.groups]
            parts.append(graph.op("Slice", taps, [start, column], ends, [1, 2]))
            column += joined.groups
        sums.append(graph.op("Add", graph.op("Sum", *parts), bias))
    return graph.op("Tanh", graph.op("Max", *sums))


FORMS = {"ONNX Runtime, Conv": local_features, "ONNX Runtime, single matmul": shifted_adds}


def layer(form: str, cnn: hf.GroupCNN) -> Callable[..., np.ndarray]:
    graph = Graph()
    return session(graph, FORMS[form](graph, cnn, "x"), 3, "x")


def encoder(form: str, net: Any) -> Callable[..., np.ndarray]:
    graph = Graph()
    words = graph.op("Concat", "x", FORMS[form](graph, net.cnn, "x"), axis=2)
    final = recurrence(graph, net.rnn, words, "lengths", outputs=["", "final"])
    halves = [graph.op("Gather", final, direction, axis=0) for direction in (1, 0)]
    return session(graph, graph.op("Concat", *halves, axis=1), 2, "x", "lengths")
