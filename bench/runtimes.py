"""Inference runtimes that take an ONNX model, on torch's thread count, with no telemetry."""

import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

Run = Callable[..., np.ndarray]
ONNX_RUNTIME, OPENVINO = "ONNX Runtime", "OpenVINO"


def onnx_runtime(model: bytes) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = torch.get_num_threads(), 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def openvino(model: bytes) -> Run:
    """Compiles once for each shape, which is its fastest way."""
    core, requests = _openvino_core(), {}
    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",  # it would take bfloat16 where the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # or the other candidates would run pinned too
    }

    def run(*arrays: np.ndarray) -> np.ndarray:
        if (shape := arrays[0].shape) not in requests:
            graph = core.read_model(model)
            graph.reshape({index: list(array.shape) for index, array in enumerate(arrays)})
            requests[shape] = core.compile_model(graph, "CPU", settings).create_infer_request()
        return requests[shape].infer(arrays, share_inputs=True)[0]

    return run


@cache
def _openvino_core() -> Any:
    # Importing the package imports its converter, where it can, and that reports the import to
    # a server. The runtime needs neither module.
    for name in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules[name] = None  # type: ignore[assignment]
    import openvino

    return openvino.Core()


RUNTIMES = {ONNX_RUNTIME: onnx_runtime} | ({OPENVINO: openvino} if find_spec("openvino") else {})
