"""Any layer at any size, beside its twin in plain torch, with random inputs."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import hmlgsn_fast as hf
from hmlgsn_fast import reference
from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.diagnostics import peers
from hmlgsn_fast.diagnostics.benchmark import Candidate

DROP_INS = ("GRU", "LSTM")  # they have torch's arguments, and so no `backend`
# The relative error allowed of a frozen layer, with torch's initial weights.
PRECISIONS = {"float32": 1e-4, "int16": 3e-4, "int8": 6e-3}


@dataclass(frozen=True)
class Task:
    layer: str  # the name of its class
    lengths: Sequence[int]  # where they differ, `GRU` and `LSTM` get packed input
    features: int
    options: Mapping[str, Any] = field(default_factory=dict)  # for its constructor
    initial_state: bool = False  # for `GRU` and `LSTM`
    from_ids: bool = False  # for `HMLGSN`: the input is a table, which `encode_ids` reads

    def __str__(self) -> str:
        shortest, longest = min(self.lengths), max(self.lengths)
        words = longest if shortest == longest else f"{shortest} to {longest}"
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"{self.layer}({self.features}{options}) on {len(self.lengths)} x {words} words"


@dataclass(frozen=True)
class Model:
    """A module with its inputs."""

    run: Callable[[], Any]
    leaves: list[Tensor]  # the inputs, then the parameters

    def forward(self) -> list[Tensor]:
        return tensors(self.run())

    def backward(self, grad_outs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs, then the gradients of the leaves."""
        outputs = self.forward()
        return [*outputs, *torch.autograd.grad(outputs, self.leaves, grad_outs)]

    def lowered(self) -> "Model":
        """With its forward pass under autocast, in bfloat16."""
        autocast = torch.autocast(self.leaves[0].device.type, torch.bfloat16)
        return Model(autocast(self.run), self.leaves)

    @torch.no_grad()
    def random_gradients(self) -> list[Tensor]:
        generator = torch.Generator().manual_seed(1)
        return [torch.randn(out.shape, generator=generator).to(out) for out in self.forward()]


class Trial:
    """A task's models and inputs. Their values depend on neither device nor backend."""

    def __init__(
        self,
        task: Task,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
        backend: str = "auto",
    ) -> None:
        self.task, self.dtype, self.device = task, dtype, torch.device(device)
        # By default cuDNN rounds float32 to TF32, which has float16's precision.
        is_tf32 = dtype is torch.float32 and self.device.type == "cuda"
        self.tolerance = tolerance(torch.float16 if is_tf32 else dtype)
        ends, positions = torch.tensor(task.lengths), max(task.lengths)
        self.lengths = ends if min(task.lengths) < positions else None
        is_real = (torch.arange(positions) < ends[:, None])[:, :, None]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.layer, self.twin = (m.to(device, dtype) for m in _layer_and_twin(task, backend))
            x = torch.randn(len(ends), positions, task.features) * is_real
            state = [each.to(device, dtype) for each in _initial_state(task, self.layer)]
        self.x, self.is_real, self.state = x.to(device, dtype), is_real.to(device), state
        self.arguments: tuple[Any, ...] = (self.x, self.lengths)
        if task.layer in DROP_INS:
            words = self.x if self.lengths is None else self.packed(self.x)
            self.arguments = (words, state[0] if len(state) == 1 else tuple(state) or None)
        elif task.from_ids:  # Words come from the first half of the first sentence, so they repeat.
            ids = torch.arange(is_real.numel(), device=device) % (positions // 2 + 1)
            self.arguments = (ids.view(-1, positions), self.lengths, self.x[0].clone())
        self.inputs = [t.requires_grad_() for t in tensors(self.arguments) if t.is_floating_point()]

    def packed(self, x: Tensor) -> PackedSequence:
        return pack_padded_sequence(x, torch.tensor(self.task.lengths), True, enforce_sorted=False)

    def model(self, module: Any) -> Model:
        """The layer or a stand-in for it, on the task's inputs."""
        call = getattr(module, "encode_ids" if self.task.from_ids else "encode", module)
        return Model(partial(call, *self.arguments), [*self.inputs, *module.parameters()])

    @cached_property
    @torch.no_grad()
    def grad_outs(self) -> list[Tensor]:
        """Random, but zero in padding, and where rounding could pick another winner."""
        grads = self.model(self.layer).random_gradients()
        if self.task.layer in ("GroupCNN", "ConvBank"):
            grads[0] *= self.twin.gaps(self.x, self.lengths) > self.tolerance
        if self.task.layer == "GroupCNN":
            grads[0] *= self.is_real
        return grads

    def candidate(self, module: Any, backward: bool = False, **options: Any) -> Candidate:
        return self._candidate(module, self.model(module), backward, **options)

    def under_autocast(self, module: Any, backward: bool = False, **options: Any) -> Candidate:
        """In bfloat16. Inference stays in one block, as a server's does, and so keeps its casts."""
        if backward:
            return self._candidate(module, self.model(module).lowered(), True, **options)
        context = partial(torch.autocast, self.device.type, torch.bfloat16)
        return self.candidate(module, context=context, **options)

    def _candidate(self, module: Any, model: Model, backward: bool, **options: Any) -> Candidate:
        run = partial(model.backward, self.grad_outs) if backward else model.run
        if backward and hasattr(module, "by_width"):
            return Candidate(
                run, lambda got: self.comparable(module.by_width(got)), True, **options
            )
        return Candidate(run, self.comparable, backward, **options)

    def comparable(self, results: Any) -> list[Tensor]:
        """Leaves out what two right implementations may differ in."""
        out, *rest = tensors(results)
        if self.task.layer == "HMLGSN":
            # Its winners are out of reach, and a near tie moves each gradient before them.
            return [out, *rest[-len(list(self.layer.rnn.parameters())) :]]
        if self.task.layer == "GroupCNN":  # the twin fills the padding
            out = out * self.is_real
        if self.task.layer in ("GroupCNN", "ConvBank") and rest:
            rest[0] = rest[0] * self.is_real
        return [out, *rest]


def spread_lengths(sentences: int, shortest: int, longest: int) -> list[int]:
    """Evenly spaced from `longest` down, then shuffled."""
    lengths = torch.linspace(longest, shortest, sentences).round().int()
    return lengths[torch.randperm(sentences, generator=torch.Generator().manual_seed(0))].tolist()


def tolerance(dtype: torch.dtype) -> float:
    """The relative error allowed. In half precision, eight roundings: torch makes one a step."""
    return {torch.float64: 1e-10, torch.float32: 1e-4}.get(dtype, 4 * torch.finfo(dtype).eps)


def _layer_and_twin(task: Task, backend: str) -> tuple[Any, Any]:
    kind, options = getattr(hf, task.layer), dict(task.options)
    if task.layer in DROP_INS:
        layer = kind(task.features, **options, batch_first=True)
        return layer, _torch_rnn(task.layer, layer, **options)
    if task.layer == "HMLGSN":
        options["dropout"] = 0
    layer = kind(task.features, **options, backend=backend)
    other = copy.deepcopy(layer)
    if task.layer == "GroupCNN":
        return layer, peers.Convs(other.convs)
    if task.layer == "ConvBank":
        return layer, peers.TextCNN(other.convs, other.padding, other.pool)
    if task.layer == "BiGRU":
        return layer, peers.PaddedRNN(other.to_gru())
    if (cell := layer.config.recurrence.operator) is None or other.cnn is None:  # not in torch
        other.encode = partial(reference.encode, other)
        return layer, other
    options = {"hidden_size": layer.config.hidden_size, "bidirectional": True}
    rnn = _torch_rnn(cell.upper(), layer.rnn, **options)
    return layer, peers.Encoder(peers.Convs(other.cnn.convs), rnn)


def _torch_rnn(name: str, source: Any, **options: Any) -> nn.RNNBase:
    rnn = getattr(nn, name)(source.input_size, **options, batch_first=True)
    rnn.load_state_dict(source.state_dict())
    return rnn


def _initial_state(task: Task, layer: Any) -> list[Tensor]:
    if not task.initial_state:
        return []
    shape = layer.num_layers * (1 + layer.bidirectional), len(task.lengths), layer.hidden_size
    return [torch.randn(shape) for _ in range(CELLS[layer.mode.lower()].states)]


def tensors(result: Any) -> list[Tensor]:
    """Those in a call's arguments or results, in order."""
    if isinstance(result, PackedSequence):
        return [result.data]
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in tensors(part)]
    return [] if result is None else [torch.as_tensor(result)]
