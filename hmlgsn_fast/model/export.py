"""The network as an ONNX graph of standard operators, for any batch size and length.

The graph is written out, not traced: tracing cannot see into the kernels, and ONNX's recurrent
operators take the lengths directly. It follows `reference.encode` step by step.
"""

from hmlgsn_fast.config import SIGNED_GATES
from hmlgsn_fast.model.onnx_graph import TYPES, Graph
from hmlgsn_fast.nn import HMLGSN, GroupCNN
from hmlgsn_fast.nn.recurrent import Recurrent
from hmlgsn_fast.ops.rnn.onnx import rnn_node


def to_onnx(network: HMLGSN, metadata: dict[str, str]) -> bytes:
    """A model from `words` [batch, length, width] and `lengths` [batch] to `sentences`."""
    graph = Graph()
    op = graph.op
    # Conv refuses a batch of only empty sentences, and ONNX Runtime's recurrences crash on one of
    # no sentences. So pad by one position, and by one sentence if there is none.
    batch = op("Shape", "lengths")
    extra = op("Max", op("Sub", 1, batch), 0)
    words = op("Pad", "words", op("Concat", [0, 0, 0], extra, [1, 0], axis=0))
    lengths = op("Pad", "lengths", op("Concat", [0], extra, axis=0))
    op("Slice", _sentences(graph, network, words, lengths), [0], batch, outputs=["sentences"])
    inputs = {
        "words": (TYPES.FLOAT, ["batch", "length", network.config.input_size]),
        "lengths": (TYPES.INT64, ["batch"]),
    }
    outputs = {"sentences": (TYPES.FLOAT, ["batch", network.output_size])}
    return graph.serialize(inputs, outputs, metadata)


def _sentences(graph: Graph, network: HMLGSN, x: str, lengths: str) -> str:
    op = graph.op
    positions = op("Range", 0, op("Gather", op("Shape", x), 1), 1)
    is_real = op("Less", op("Unsqueeze", positions, [0, 2]), op("Unsqueeze", lengths, [1, 2]))
    at_least_one = op("Max", lengths, 1)
    counts = op("Unsqueeze", op("Cast", at_least_one, to=TYPES.FLOAT), [1])

    def mean(values: str) -> str:
        total = op("ReduceSum", op("Where", is_real, values, 0.0), [1], keepdims=0)
        return op("Div", total, counts)

    words = x = op("Where", is_real, x, 0.0)
    if network.config.is_gated:
        norms = op("ReduceL2", x, axes=[2])
        words = op("Div", x, op("Where", op("Greater", norms, 0.0), norms, 1.0))
    if network.cnn is not None:
        words = op("Concat", words, local_features(graph, network.cnn, words), axis=2)
    if network.rnn is None:
        sentences = mean(words)
    else:
        # Runtimes differ on a length of 0, so an empty sentence runs one step and is zeroed after.
        ends = op("Cast", at_least_one, to=TYPES.INT32)
        if network.config.pooling != "last":
            states = recurrence(graph, network.rnn, words, ends, outputs=["states"])
            states = op("Reshape", op("Transpose", states, perm=[2, 0, 1, 3]), [0, 0, -1])
            if network.config.is_gated:
                states = op("Where", is_real, states, 0.0)
                return op("Div", _gated_sum(graph, network, x, states), counts)
            sentences = mean(states)
        else:
            final = recurrence(graph, network.rnn, words, ends, outputs=["", "final"])
            backward_first = op("Gather", final, [1, 0] if network.rnn.bidirectional else [0])
            joined = op("Flatten", op("Transpose", backward_first, perm=[1, 0, 2]))
            sentences = op("Where", op("Unsqueeze", op("Greater", lengths, 0), [1]), joined, 0.0)
    if network.output is not None:
        joined = op("Concat", sentences, mean(x), axis=1)
        sentences = op("MatMul", joined, network.output.weight.T)
    return sentences


def _gated_sum(graph: Graph, network: HMLGSN, x: str, states: str) -> str:
    op, width = graph.op, network.config.input_size
    gates = op("Add", op("MatMul", states, network.gates.weight.T), network.gates.bias)
    first = op("Exp", op("Slice", gates, [0], [1], [2]))
    weights = op("Concat", first, op("Slice", gates, [1], [1 + SIGNED_GATES], [2]), axis=2)
    sums = op("MatMul", op("Transpose", weights, perm=[0, 2, 1]), x)
    terms = [op("Gather", sums, 0, axis=1)]
    for k, signs in enumerate(network.signs, 1):
        signed = op("Mul", op("Gather", sums, k, axis=1), signs)
        terms.append(op("Gather", signed, [(j - k) % width for j in range(width)], axis=1))
    return op("Sum", *terms)


def local_features(graph: Graph, cnn: GroupCNN, x: str) -> str:
    channels_first = graph.op("Transpose", x, perm=[0, 2, 1])
    per_width = [
        graph.op("Conv", channels_first, weight, bias, pads=[width // 2] * 2)
        for width, weight, bias in zip(cnn.widths, cnn.weights, cnn.biases, strict=True)
    ]
    return graph.op("Transpose", graph.op("Tanh", graph.op("Max", *per_width)), perm=[0, 2, 1])


def recurrence(graph: Graph, rnn: Recurrent, words: str, ends: str, outputs: list[str]) -> str:
    """The last of `outputs`: states [T, directions, B, H], then final ones [directions, B, H]."""
    kind, weights, attributes = rnn_node(rnn.weights, rnn.cell)
    words = graph.op("Transpose", words, perm=[1, 0, 2])
    return graph.op(kind, words, *weights, ends, outputs=outputs, **attributes)
