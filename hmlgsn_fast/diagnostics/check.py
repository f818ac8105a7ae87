"""Every layer on every backend of this machine, against the reference and finite differences."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.diagnostics.benchmark import disagreement, failure_of
from hmlgsn_fast.diagnostics.tasks import DROP_INS, Task, Trial, tolerance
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


@dataclass(frozen=True)
class Outcome:
    backend: str
    layer: str
    test: str
    fault: str | None  # None if it passed


def outcomes(backend: str, device: torch.device) -> Iterator[Outcome]:
    """Runs the checks of one backend, one at a time."""
    tests: list[tuple[str, str, Callable[[], str | None]]] = []
    if device.type == "cuda":  # what "auto" asks of a GPU backend; it covers bfloat16
        tests.append(("kernels", "self-check", partial(_self_check, backend, device)))
    for name, task in TASKS.items():
        for dtype in (torch.float32, torch.float64):
            compare = partial(_against_reference, task, dtype, device, backend)
            tests.append((name, str(dtype).removeprefix("torch."), compare))
        tests.append((name, "gradcheck", partial(_gradcheck, task, device, backend)))
    for layer, test, find_fault in tests:
        try:
            with (
                torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
                warnings.catch_warnings(),
            ):
                warnings.filterwarnings("ignore", "Using padding='same' with even kernel")
                fault = find_fault()
        except Exception as error:  # A kernel that raises is as wrong as one that miscomputes.
            fault = failure_of(error)
        yield Outcome(backend, layer, test, fault)


def _self_check(backend: str, device: torch.device) -> str | None:
    return self_check.mismatch(dispatch.kernels(backend, device), device)


def _against_reference(
    task: Task, dtype: torch.dtype, device: torch.device, backend: str
) -> str | None:
    trial, exact = (
        Trial(task, dtype, device, backend),
        Trial(task, torch.float64, "cpu", "reference"),
    )
    grad_outs = trial.grad_outs()
    model = exact.plain if task.layer in DROP_INS else exact.ours
    expected = exact.backward(model, [grad.cpu().double() for grad in grad_outs])
    with torch.inference_mode():  # which has kernels of its own
        outputs = trial.forward(trial.ours)
    results, count = trial.backward(trial.ours, grad_outs), len(outputs)
    comparisons = {
        "the output in inference": (outputs, expected[:count]),
        "the output in training": (results[:count], expected[:count]),
        "a gradient": (results[count:], expected[count:]),
    }
    for name, (actual, wanted) in comparisons.items():
        if fault := disagreement([each.cpu() for each in actual], wanted, tolerance(dtype)):
            return f"{name} differs from the reference: {fault}"
    return None


def _gradcheck(task: Task, device: torch.device, backend: str) -> str | None:
    """At a tiny size, since it calls the layer twice for every number that goes in."""
    tiny = {name: 2 for name in ("groups", "filters", "hidden_size") if name in task.options}
    task = replace(task, lengths=(6, 2), features=2, options={**task.options, **tiny})
    trial = Trial(task, torch.float64, device, backend)
    # gradcheck moves each value in place, so the layer sees its parameters change.
    agrees = torch.autograd.gradcheck(
        lambda *_: tuple(trial.forward(trial.ours)),
        [*trial.inputs, *trial.ours.parameters],
        raise_exception=False,
        nondet_tol=1e-12,  # torch's own backward passes on a GPU add in any order
    )
    return None if agrees else "the gradients differ from finite differences"
