"""Who runs a layer: ours, frozen or not, and each peer. All take one thread."""

import copy
import logging
import math
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

import hmlgsn_fast as hf
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH, Candidate
from hmlgsn_fast.diagnostics.onnx_peers import Program, forms, onnx, onnx_runtime
from hmlgsn_fast.diagnostics.peers import Encoder, ShiftedAdds
from hmlgsn_fast.diagnostics.tasks import DROP_INS, PRECISIONS, Task, Trial

COMPILED, OPENVINO = "torch.compile", "OpenVINO"
PEERS = (TORCH, COMPILED, ONNX_RUNTIME, OPENVINO)
TORCH_INT8, ONNX_INT8 = "torch's int8", "ONNX Runtime's int8"
OPENVINO_BF16 = "OpenVINO's bfloat16"
FROZEN = {precision: f"frozen {precision}" for precision in PRECISIONS}

Maker = Callable[[Trial], Candidate]

# ONNX Runtime's quantiser gives the root logger advice on each call.
logging.getLogger().addFilter(lambda record: "onnxruntime" not in record.pathname)


def openvino(program: Program, precision: str = "f32") -> Candidate:
    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "INFERENCE_PRECISION_HINT": precision,  # it would take bfloat16 where the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # or the other candidates would run pinned too
    }
    core, outputs = _openvino_core(), program.outputs
    model = core.compile_model(core.read_model(program.model), "CPU", settings)
    infer = model.create_infer_request().infer
    run = partial(infer, program.feed, share_inputs=True, share_outputs=True)
    tolerance = None if precision == "f32" else math.inf
    return Candidate(
        run, outputs and (lambda result: outputs(result.to_tuple())), tolerance=tolerance
    )


@cache
def _openvino_core() -> Any:
    # Importing the package imports its converter, where it can, and that reports the import to
    # a server. The runtime needs neither module.
    for name in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules[name] = None  # type: ignore[assignment]
    import openvino

    return openvino.Core()


RUNTIMES: dict[str, Callable[[Program], Candidate]] = {ONNX_RUNTIME: onnx_runtime}
if find_spec("openvino"):
    RUNTIMES[OPENVINO] = openvino


def single_matmul(trial: Trial) -> nn.Module:
    if trial.task.layer == "GroupCNN":
        return ShiftedAdds(trial.twin.convs)
    return Encoder(ShiftedAdds(trial.twin.convs.convs), trial.twin.rnn)


def compiled(module: nn.Module) -> Any:
    """For one shape. It does not trace a recurrent layer, so that part stays eager."""
    if isinstance(module, Encoder):
        return Encoder(compiled(module.convs), module.rnn)
    torch.compiler.reset()  # or earlier cases would pass the limit on recompilations
    return torch.compile(module, dynamic=False)


def in_torch(task: Task, backward: bool, compiles: bool = True) -> dict[str, Maker]:
    """Ours, eager torch in each form, and `torch.compile` of one form."""
    modules: dict[str, Callable[[Trial], nn.Module]] = {OURS: lambda trial: trial.layer}
    modules[TORCH] = to_compile = lambda trial: trial.twin
    if task.layer in ("GroupCNN", "HMLGSN"):
        modules[f"{TORCH}, single matmul"] = single_matmul
        to_compile = to_compile if backward else single_matmul
    if compiles and task.layer not in DROP_INS:
        modules[COMPILED] = lambda trial: compiled(to_compile(trial))
    return {name: partial(_module, make, backward) for name, make in modules.items()}


def in_runtime(runtime: str, task: Task) -> dict[str, Maker]:
    ways = forms(runtime, task).items()
    return {name: partial(_program, (RUNTIMES | NARROW)[runtime], form) for name, form in ways}


def forward(task: Task, compiles: bool = True) -> dict[str, Maker]:
    """Ours and every peer. A quantised one is left out where it would change nothing."""
    makers = in_torch(task, False, compiles)
    for runtime in RUNTIMES:
        makers |= in_runtime(runtime, task)
    if task.layer in (*DROP_INS, "HMLGSN"):
        makers[TORCH_INT8] = _torch_int8
    if task.layer in ("LSTM", "GroupCNN", "HMLGSN"):  # it has no quantised GRU
        makers[ONNX_INT8] = partial(_program, _onnx_int8, [*forms("", task).values()][-1])
    return makers


def frozen(precision: str, trial: Trial) -> Candidate:
    """In integers, the error is published and not judged."""
    allowed = trial.tolerance if precision == "float32" else math.inf
    return trial.candidate(hf.freeze(trial.layer, precision=precision), tolerance=allowed)


def _module(make: Callable[[Trial], nn.Module], backward: bool, trial: Trial) -> Candidate:
    return trial.candidate(make(trial), backward)


def _program(load: Callable[[Program], Candidate], form: Any, trial: Trial) -> Candidate:
    return load(form(trial))


def _torch_int8(trial: Trial) -> Candidate:
    holder = nn.Sequential(copy.deepcopy(trial.twin))  # only a model's children are swapped
    with warnings.catch_warnings(action="ignore"):  # that it is deprecated
        torch.ao.quantization.quantize_dynamic(holder, {nn.GRU, nn.LSTM}, inplace=True)
    return trial.candidate(holder[0], tolerance=math.inf)


def _onnx_int8(program: Program, calibrated: bool = False) -> Candidate:
    """Its convolutions are fast only when calibrated, here on the very input that is timed."""
    from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

    with tempfile.TemporaryDirectory() as folder:
        model, path = onnx.load_from_string(program.model), Path(folder, "int8.onnx")
        if calibrated:
            reader = SimpleNamespace(get_next=partial(next, iter([program.feed]), None))
            kinds = ["Conv", "Gemm", "MatMul", "Relu"]
            options = {"activation_type": QuantType.QUInt8, "per_channel": True}
            quantize_static(model, path, reader, op_types_to_quantize=kinds, **options)
        else:
            quantize_dynamic(model, path, ["LSTM", "MatMul"])
        candidate = onnx_runtime(program._replace(model=path.read_bytes()))
    return replace(candidate, tolerance=math.inf)


# The runtimes in fewer bits.
NARROW: dict[str, Callable[[Program], Candidate]] = {
    f"{ONNX_INT8}, dynamic": _onnx_int8,
    f"{ONNX_INT8}, calibrated": partial(_onnx_int8, calibrated=True),
}
if OPENVINO in RUNTIMES and torch.cpu._is_avx512_bf16_supported():
    NARROW[OPENVINO_BF16] = partial(openvino, precision="bf16")
