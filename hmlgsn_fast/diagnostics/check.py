"""Every layer on every backend of this machine, against the reference and finite differences."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

import hmlgsn_fast as hf
from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.diagnostics.benchmark import disagreement, failure_of
from hmlgsn_fast.diagnostics.tasks import DROP_INS, PRECISIONS, Model, Task, Trial, tolerance
from hmlgsn_fast.ops import dispatch
from hmlgsn_fast.ops.backends import self_check

# Enough words to fill several tiles, beside sentences shorter than a window. Packing takes no
# empty sentence.
_LENGTHS, _PACKED_LENGTHS = (40, 0, 2, 33, 1, 12, 7), (40, 2, 33, 1, 12, 7)
_STACK = {"hidden_size": 50, "num_layers": 2, "bidirectional": True}
_NETWORK = {"groups": 16, "hidden_size": 50}
TASKS = {
    "GroupCNN": Task("GroupCNN", _LENGTHS, 300, {"groups": 16}),
    "ConvBank": Task("ConvBank", _LENGTHS, 300, {"filters": 100}),
    "ConvBank, same, no pool": Task(
        "ConvBank", _LENGTHS, 300, {"filters": 20, "padding": "same", "pool": None}
    ),
    "BiGRU": Task("BiGRU", _LENGTHS, 300, {"hidden_size": 50}),
    **{name: Task(name, _PACKED_LENGTHS, 70, _STACK, initial_state=True) for name in DROP_INS},
    **{
        f"HMLGSN, {cell}": Task("HMLGSN", _LENGTHS, 300, {**_NETWORK, "cell": cell})
        for cell in CELLS
    },
    "HMLGSN, from ids": Task("HMLGSN", _LENGTHS, 300, _NETWORK, from_ids=True),
}
# For `hf.enable` and `hf.freeze`: torch's own layers, and the shape of an input.
TORCH_LAYERS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "nn.GRU": (partial(nn.GRU, 70, **_STACK), (33, 6, 70)),
    "nn.LSTM": (partial(nn.LSTM, 70, **_STACK), (33, 6, 70)),
    "nn.GRUCell": (partial(nn.GRUCell, 70, 50), (6, 70)),
    "nn.LSTMCell": (partial(nn.LSTMCell, 70, 50), (6, 70)),
    "nn.Conv1d": (partial(nn.Conv1d, 300, 100, 5, padding=2), (16, 300, 40)),
    "nn.Conv1d, strided and dilated": (partial(nn.Conv1d, 70, 50, 4, 3, 5, 2), (2, 70, 300)),
    "nn.Conv1d, depthwise": (partial(nn.Conv1d, 70, 70, 5, groups=70), (2, 70, 300)),
    "nn.ConvTranspose1d": (partial(nn.ConvTranspose1d, 70, 50, 8, 4, 2), (2, 70, 300)),
    "nn.Conv2d": (partial(nn.Conv2d, 1, 100, (4, 300)), (16, 1, 40, 300)),
}
_FROZEN_LAYERS = TORCH_LAYERS | {"nn.Linear": (partial(nn.Linear, 600, 100), (3, 20, 600))}
_DTYPES = ("float32", "float64")

Test = Callable[[], str | None]  # gives the fault that it finds, or None if it passes


def tests(
    backend: str, device: torch.device, precision: str | None
) -> Iterator[tuple[str, dict[str, Test]]]:
    """Each layer with its tests, by name; with a `precision`, those of frozen layers."""
    if precision:
        for name, task in TASKS.items():
            yield name, {f"frozen {precision}": partial(_frozen_task, task, precision)}
        for name in _FROZEN_LAYERS:
            yield name, {f"frozen {precision}": partial(_frozen_torch_layer, name, precision)}
        return
    if device.type == "cuda":  # what "auto" asks of a GPU backend; it covers bfloat16
        yield "kernels", {"self-check": partial(_self_check, backend, device)}
    for name, task in TASKS.items():
        in_each_type = _by_type(_against_reference, task, device, backend)
        if backend == "cpu":
            in_each_type["bfloat16"] = partial(_under_autocast, task)
        yield name, in_each_type | {"gradcheck": partial(_gradcheck, task, device, backend)}
    for name in TORCH_LAYERS if backend == "cpu" else ():
        yield f"{name}, enabled", _by_type(_enabled, name)


def fault_in(test: Test) -> str | None:
    try:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Using padding='same' with even kernel")
            return test()
    except Exception as error:  # A kernel that raises is as wrong as one that miscomputes.
        return failure_of(error)


def _by_type(test: Callable[..., str | None], *arguments: Any) -> dict[str, Test]:
    return {name: partial(test, *arguments, getattr(torch, name)) for name in _DTYPES}


def _self_check(backend: str, device: torch.device) -> str | None:
    return self_check.mismatch(dispatch.kernels(backend, device), device)


def _exact(task: Task) -> tuple[Model, nn.Module]:
    """In plain torch."""
    trial = Trial(task, torch.float64, "cpu", "reference")
    module = trial.twin if task.layer in DROP_INS else trial.layer
    return trial.model(module), module


def _torch_layer(name: str) -> tuple[nn.Module, torch.Tensor]:
    make, shape = _FROZEN_LAYERS[name]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return make(), torch.randn(shape)


def _against_reference(
    task: Task, device: torch.device, backend: str, dtype: torch.dtype
) -> str | None:
    trial = Trial(task, dtype, device, backend)
    return _fault(trial.model(trial.layer), _exact(task)[0], trial.grad_outs)


def _under_autocast(task: Task) -> str | None:
    trial = Trial(task)
    ours, allowed = trial.model(trial.layer).lowered(), tolerance(torch.bfloat16)
    return _fault(ours, _exact(task)[0], trial.grad_outs, allowed=allowed)


def _enabled(name: str, dtype: torch.dtype) -> str | None:
    def model(dtype: torch.dtype) -> Model:
        module, words = copy.deepcopy(layer).to(dtype), x.to(dtype, copy=True).requires_grad_()
        return Model(partial(module, words), [words, *module.parameters()])

    layer, x = _torch_layer(name)
    ours = model(dtype)
    return _fault(ours, model(torch.float64), ours.random_gradients(), hf.enable)


def _frozen_task(task: Task, precision: str) -> str | None:
    trial = Trial(task)
    frozen = hf.freeze(trial.layer, precision=precision)
    return _frozen_fault((trial.model(frozen), frozen), _exact(task), precision)


def _frozen_torch_layer(name: str, precision: str) -> str | None:
    layer, x = _torch_layer(name)
    frozen, exact = hf.freeze(layer, precision=precision), layer.double()
    ours = Model(partial(frozen, x), []), frozen
    return _frozen_fault(ours, (Model(partial(exact, x.double()), []), exact), precision)


def _frozen_fault(
    ours: tuple[Model, nn.Module], exact: tuple[Model, nn.Module], precision: str
) -> str | None:
    """Given the same rounded weights, int8 must be as near as int16 is."""
    (frozen_model, frozen), (exact_model, module) = ours, exact
    if precision == "int8":
        for name, weight in module.named_parameters():
            weight.data.copy_(frozen.get_parameter(name))
    allowed = PRECISIONS[precision.replace("int8", "int16")]
    with torch.inference_mode():
        fault = disagreement(frozen_model.forward(), exact_model.forward(), allowed)
    return fault and f"the output differs from the reference: {fault}"


def _fault(
    ours: Model,
    exact: Model,
    grad_outs: list[torch.Tensor],
    context: Any = nullcontext,
    allowed: float | None = None,
) -> str | None:
    expected = exact.backward([grad.cpu().double() for grad in grad_outs])
    with context():
        with torch.inference_mode():  # which has kernels of its own
            outputs = ours.forward()
        results = ours.backward(grad_outs)
    count, dtype = len(outputs), grad_outs[0].dtype
    comparisons = {
        "the output in inference": (outputs, expected[:count]),
        "the output in training": (results[:count], expected[:count]),
        "a gradient": (results[count:], expected[count:]),
    }
    for name, (actual, wanted) in comparisons.items():
        if fault := disagreement(
            [each.cpu() for each in actual], wanted, allowed or tolerance(dtype)
        ):
            return f"{name} differs from the reference: {fault}"
    return None


def _gradcheck(task: Task, device: torch.device, backend: str) -> str | None:
    """At a tiny size, since it calls the layer twice for every number that goes in."""
    tiny = {name: 2 for name in ("groups", "filters", "hidden_size") if name in task.options}
    task = replace(task, lengths=(6, 2), features=2, options={**task.options, **tiny})
    trial = Trial(task, torch.float64, device, backend)
    ours = trial.model(trial.layer)
    # gradcheck moves each value in place, so the layer sees its parameters change.
    agrees = torch.autograd.gradcheck(
        lambda *_: tuple(ours.forward()),
        ours.leaves,
        raise_exception=False,
        nondet_tol=1e-12,  # torch's own backward passes on a GPU add in any order
    )
    return None if agrees else "the gradients differ from finite differences"
