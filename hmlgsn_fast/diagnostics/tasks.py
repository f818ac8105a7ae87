"""Any layer at any size, beside its twin in plain torch, with random inputs."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from hmlgsn_fast import nn as layers
from hmlgsn_fast import reference
from hmlgsn_fast.cells import CELLS
from hmlgsn_fast.diagnostics import peers
from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark, Candidate

TORCH = "eager torch"
DROP_INS = ("GRU", "LSTM")  # they have torch's arguments, and so no `backend`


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
    call: Callable[..., Any]  # of a trial's inputs
    parameters: list[Tensor]

    def outputs(self, *inputs: Tensor) -> list[Tensor]:
        return _tensors(self.call(*inputs))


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
        self._tolerance = tolerance(torch.float16 if is_tf32 else dtype)
        ends, positions = torch.tensor(task.lengths), max(task.lengths)
        self.lengths = ends if min(task.lengths) < positions else None
        is_real = (torch.arange(positions) < ends[:, None])[:, :, None]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.layer, self.twin = (m.to(device, dtype) for m in _layer_and_twin(task, backend))
            x = torch.randn(len(ends), positions, task.features) * is_real
            inputs = [x, *_initial_state(task, self.layer)]
        self.is_real = is_real.to(device)
        self._packed = None
        if task.layer in DROP_INS and self.lengths is not None:
            self._packed = pack_padded_sequence(x.to(device), ends, True, enforce_sorted=False)
            inputs[0] = self._packed.data
        self.inputs = [each.to(device, dtype).requires_grad_() for each in inputs]
        ours = self.layer.encode if task.layer == "HMLGSN" else self.layer
        if task.from_ids:
            ours = self._encode_ids
        self.ours, self.plain = self.model(self.layer, ours), self.model(self.twin)

    def model(self, module: nn.Module, call: Callable[..., Any] | None = None) -> Model:
        """`module`, called as the task's layer is."""
        run = self._call_as_torch if self.task.layer in DROP_INS else self._call_with_lengths
        return Model(partial(run, call or module), list(module.parameters()))

    def _encode_ids(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        """Every sentence takes its words from the first half of the first, so they repeat."""
        sentences, positions, _ = x.shape
        ids = torch.arange(sentences * positions, device=x.device) % (positions // 2 + 1)
        return self.layer.encode_ids(ids.view(sentences, positions), lengths, x[0])

    def _call_with_lengths(self, call: Callable[..., Any], x: Tensor) -> Any:
        return call(x, self.lengths)

    def _call_as_torch(self, call: Callable[..., Any], x: Tensor, *state: Tensor) -> Any:
        words = x if self._packed is None else self._packed._replace(data=x)
        return call(words, state[0] if len(state) == 1 else state or None)

    def forward(self, model: Model) -> list[Tensor]:
        return model.outputs(*self.inputs)

    def backward(self, model: Model, grad_outs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs, then the gradients of the inputs and of the parameters."""
        outputs = self.forward(model)
        return [*outputs, *torch.autograd.grad(outputs, self.inputs + model.parameters, grad_outs)]

    @torch.no_grad()
    def grad_outs(self) -> list[Tensor]:
        """Random, but zero in padding, and where rounding could pick another winner."""
        generator = torch.Generator().manual_seed(1)
        grads = [
            torch.randn(out.shape, generator=generator).to(out) for out in self.forward(self.ours)
        ]
        if self.task.layer in ("GroupCNN", "ConvBank"):
            grads[0] *= self.twin.gaps(self.inputs[0], self.lengths) > self._tolerance
        if self.task.layer == "GroupCNN":
            grads[0] *= self.is_real
        return grads

    def benchmark(
        self,
        *,
        backward: bool,
        threads: int | None = None,
        beside: Mapping[str, Model] | None = None,
    ) -> Benchmark:
        """The layer against its twin, and against any peers to report `beside` that."""
        run = partial(self.backward, grad_outs=self.grad_outs()) if backward else self.forward
        models = {OURS: self.ours, TORCH: self.plain, **(beside or {})}
        candidates = {
            name: Candidate(partial(run, model), self._comparable, backward, threads)
            for name, model in models.items()
        }
        on_gpu, apart = self.device.type == "cuda", list(beside or {})
        return Benchmark(candidates, [OURS], candidates[TORCH], self._tolerance, on_gpu, apart)

    def _comparable(self, results: list[Tensor]) -> list[Tensor]:
        """Leaves out what two right implementations may differ in."""
        out, *rest = results
        if self.task.layer == "HMLGSN":
            # Its winners are out of reach, and a near tie moves each gradient before them.
            return [out, *rest[1 + len(list(self.layer.cnn.parameters())) :]]
        if self.task.layer == "GroupCNN":  # the twin fills the padding
            return [out * self.is_real, *(grad * self.is_real for grad in rest[:1]), *rest[1:]]
        if self.task.layer == "ConvBank":
            return [out, *(grad * self.is_real for grad in rest[:1]), *rest[1:]]
        return results


def spread_lengths(sentences: int, shortest: int, longest: int) -> list[int]:
    """Evenly spaced from `longest` down, then shuffled."""
    lengths = torch.linspace(longest, shortest, sentences).round().int()
    return lengths[torch.randperm(sentences, generator=torch.Generator().manual_seed(0))].tolist()


def tolerance(dtype: torch.dtype) -> float:
    """The relative error allowed. In half precision, eight roundings: torch makes one a step."""
    return {torch.float64: 1e-10, torch.float32: 1e-4}.get(dtype, 4 * torch.finfo(dtype).eps)


def _layer_and_twin(task: Task, backend: str) -> tuple[Any, Any]:
    kind, options = getattr(layers, task.layer), dict(task.options)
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
    if (cell := layer.config.recurrence.operator) is None:  # torch has no such layer
        other.forward = partial(reference.encode, other)
        return layer, other
    options = {"hidden_size": layer.config.hidden_size, "bidirectional": True}
    return layer, peers.Encoder(other.cnn.convs, _torch_rnn(cell.upper(), layer.rnn, **options))


def _torch_rnn(name: str, source: Any, **options: Any) -> nn.RNNBase:
    rnn = getattr(nn, name)(source.input_size, **options, batch_first=True)
    rnn.load_state_dict(source.state_dict())
    return rnn


def _initial_state(task: Task, layer: Any) -> list[Tensor]:
    if not task.initial_state:
        return []
    shape = layer.num_layers * (1 + layer.bidirectional), len(task.lengths), layer.hidden_size
    return [torch.randn(shape) for _ in range(CELLS[layer.mode.lower()].states)]


def _tensors(result: Any) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result]
    if isinstance(result, nn.utils.rnn.PackedSequence):
        return [result.data]
    return [tensor for part in result for tensor in _tensors(part)]
