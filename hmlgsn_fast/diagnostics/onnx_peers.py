"""The layers as ONNX graphs for one shape, and ONNX Runtime to run them.

Most are written out: an exporter adds sorting and masks that a runtime does not need.
"""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hmlgsn_fast.diagnostics.benchmark import Candidate
from hmlgsn_fast.diagnostics.peers import ShiftedAdds
from hmlgsn_fast.diagnostics.tasks import DROP_INS, Task, Trial, tensors
from hmlgsn_fast.model.export import local_features, recurrence
from hmlgsn_fast.model.onnx_graph import TYPES, Graph, onnx
from hmlgsn_fast.ops.rnn.onnx import rnn_node


class Program(NamedTuple):
    model: bytes
    feed: dict[str, np.ndarray]
    outputs: Callable[[Any], Sequence[Tensor]] | None  # from the graph's, as torch lays them out


def onnx_runtime(program: Program, threads: int = 1) -> Candidate:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.force_spinning_stop", "1")  # in the others' turns
    session = onnxruntime.InferenceSession(program.model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Candidate(partial(session.run, names, program.feed), program.outputs)


def forms(runtime: str, task: Task) -> dict[str, Callable[[Trial], Program]]:
    """The ways to write the task's layer, by the name of each in `runtime`."""
    if task.layer in ("GroupCNN", "HMLGSN"):
        ways = {"Conv": local_features, "single matmul": _shifted_adds}
        return {f"{runtime}, {name}": partial(_paper, way) for name, way in ways.items()}
    if task.layer == "ConvBank":
        return {runtime: lambda trial: exported(trial.twin, *trial.arguments)}
    return {runtime: _stack}


def exported(module: nn.Module, *arguments: Any) -> Program:
    """By the TorchScript exporter, which keeps a recurrent layer as one node, packed or not."""
    feed = {f"input{i}": each.detach().numpy() for i, each in enumerate(tensors(arguments))}
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(module, arguments, file, input_names=list(feed), dynamo=False)
    used = [value.name for value in onnx.load_from_string(file.getvalue()).graph.input]
    return Program(file.getvalue(), {name: feed[name] for name in used}, tensors)


def written(graph: Graph, feed: dict[str, Tensor], ranks: dict[str, int], outputs: Any) -> Program:
    arrays = {name: each.detach().contiguous().numpy() for name, each in feed.items()}
    kind = onnx.helper.np_dtype_to_tensor_dtype
    inputs = {name: (kind(array.dtype), array.shape) for name, array in arrays.items()}
    results = {name: (TYPES.FLOAT, [None] * rank) for name, rank in ranks.items()}
    return Program(graph.serialize(inputs, results, {}), arrays, outputs)


def _lengths(trial: Trial) -> dict[str, Tensor]:
    return {} if trial.lengths is None else {"lengths": trial.lengths.int()}


def _paper(convolve: Callable[..., str], trial: Trial) -> Program:
    graph, net, lengths = Graph(), trial.layer, _lengths(trial)
    if trial.task.layer == "GroupCNN":
        return written(graph, {"x": trial.x}, {convolve(graph, net, "x"): 3}, trial.comparable)
    words = graph.op("Concat", "x", convolve(graph, net.cnn, "x"), axis=2)
    final = recurrence(graph, net.rnn, words, "".join(lengths), outputs=["", "final"])
    sentences = graph.op("Concat", *(graph.op("Gather", final, way) for way in (1, 0)), axis=1)
    return written(graph, {"x": trial.x, **lengths}, {sentences: 2}, tensors)


def _shifted_adds(graph: Graph, cnn: Any, x: str) -> str:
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


def _stack(trial: Trial) -> Program:
    """With time first, and each layer's states apart, so that the graph copies the least."""
    rnn = getattr(trial.twin, "rnn", trial.twin)
    graph, lengths = Graph(), _lengths(trial)
    kinds, ways = ("h", "c")[: 1 + (rnn.mode == "LSTM")], 1 + rnn.bidirectional
    words, feed = "x", {"x": trial.x.transpose(0, 1), **lengths}
    finals: list[str] = []
    for layer in range(rnn.num_layers):
        own = [weight for name, weight in rnn.named_parameters() if f"_l{layer}_" in f"{name}_"]
        node, constants, options = rnn_node(own, rnn.mode.lower())
        given = zip(kinds, trial.state, strict=False)
        initial = {f"initial_{kind}{layer}": state.split(ways)[layer] for kind, state in given}
        outputs = [f"{kind}{layer}" for kind in ("states", *kinds)]
        graph.op(node, words, *constants, "".join(lengths), *initial, outputs=outputs, **options)
        if ways == 1:
            words = graph.op("Squeeze", outputs[0], [1])
        else:
            words = graph.op("Transpose", outputs[0], perm=[0, 2, 1, 3])
            words = graph.op("Reshape", words, [0, 0, -1])
        feed, finals = feed | initial, finals + outputs[1:]

    def as_torch(arrays: Any) -> list[Tensor]:
        states, *ends = tensors(arrays)
        states = states.transpose(0, 1)
        if lengths and trial.task.layer in DROP_INS:
            states = trial.packed(states).data
        return [states, *(torch.cat(ends[kind :: len(kinds)]) for kind in range(len(kinds)))]

    return written(graph, feed, dict.fromkeys([words, *finals], 3), as_torch)
