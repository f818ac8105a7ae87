"""The same model as ONNX graphs, in each form and in each runtime."""

from collections.abc import Callable
from typing import Any

import hmlgsn_fast as hf
from hmlgsn_fast.model.export import local_features, recurrence
from hmlgsn_fast.model.onnx_graph import TYPES, Graph

from .runtimes import OPENVINO, RUNTIMES, Run
from .torch_peers import ShiftedAdds

SIGNATURES = {"x": (TYPES.FLOAT, [None] * 3), "lengths": (TYPES.INT32, [None])}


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


FORMS = {"Conv": local_features, "single matmul": shifted_adds}
BESIDE = [f"{OPENVINO}, {form}" for form in FORMS if OPENVINO in RUNTIMES]


def layers(cnn: hf.GroupCNN) -> dict[str, Run]:
    return _peers(lambda graph, convolve: convolve(graph, cnn, "x"), 3, "x")


def encoders(net: Any) -> dict[str, Run]:
    def encode(graph: Graph, convolve: Callable[..., str]) -> str:
        words = graph.op("Concat", "x", convolve(graph, net.cnn, "x"), axis=2)
        final = recurrence(graph, net.rnn, words, "lengths", outputs=["", "final"])
        halves = [graph.op("Gather", final, direction, axis=0) for direction in (1, 0)]
        return graph.op("Concat", *halves, axis=1)

    return _peers(encode, 2, "x", "lengths")


def _peers(
    build: Callable[[Graph, Callable[..., str]], str], rank: int, *inputs: str
) -> dict[str, Run]:
    peers: dict[str, Run] = {}
    for form, convolve in FORMS.items():
        graph = Graph()
        outputs = {build(graph, convolve): (TYPES.FLOAT, [None] * rank)}
        model = graph.serialize({name: SIGNATURES[name] for name in inputs}, outputs, {})
        peers |= {f"{name}, {form}": load(model) for name, load in RUNTIMES.items()}
    return peers
