"""The processes that share a training run under torchrun. A lone process is rank 0 of 1."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from hmlgsn_fast._support import torchrun

Value = TypeVar("Value")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def wrap(self, module: nn.Module) -> nn.Module:
        return module if self.count == 1 else DistributedDataParallel(module)

    def shard(self, batch: Tensor) -> tuple[Tensor, float]:
        """This rank's part of a batch, and the factor on its mean loss.

        With that factor, the ranks' mean gradient is one process's gradient on the whole batch.
        A rank left with nothing repeats an item at no weight, since all must take the step.
        """
        part = batch[self.rank :: self.count]
        return part if len(part) else batch[:1], len(part) * self.count / len(batch)

    def gathered(self, compute: Callable[[Tensor], Tensor], items: Tensor) -> Tensor:
        """`compute(items)`, of which each rank does a part, for a loss that all then share.

        Gradients reach this rank's part alone, scaled so that the ranks' mean is the whole.
        """
        if self.count == 1:
            return compute(items)
        rows, weight = self.shard(torch.arange(len(items)))
        part = compute(items[rows]) * bool(weight)
        ours = part.new_zeros(len(items), part.shape[1]).index_copy(0, rows.to(part.device), part)
        total = ours.detach().clone()
        dist.all_reduce(total)
        return total + self.count * (ours - ours.detach())

    def can_show_bar(self) -> bool:
        return self.is_main and sys.stderr.isatty()

    def any(self, flag: bool) -> bool:
        return self._sum(float(flag)) > 0

    def broadcast(self, compute: Callable[[], Value]) -> Value:
        """Rank 0's result on every rank. If it refuses its input, so do they all."""
        if self.count == 1:
            return compute()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome[0] = compute()
            except (ValueError, OSError) as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome, device=self.device)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def mean(self, value: float) -> float:
        return self._sum(value) / self.count

    def _sum(self, value: float) -> float:
        if self.count == 1:
            return value
        total = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.all_reduce(total)
        return float(total)


@contextmanager
def process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Join the caller's process group, or make one if a launcher started this process."""
    is_ours = torchrun.world_size() > 1 and not dist.is_initialized()
    if is_ours:
        # Imported later, as torch would, its default arguments keep the group alive. Then its
        # threads outlive the interpreter, which can abort the process.
        import_module("torch.distributed.nn")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        if dist.is_available() and dist.is_initialized():
            yield ProcessGroup(device, dist.get_rank(), dist.get_world_size())
        else:
            yield ProcessGroup(device)
    finally:
        if is_ours:
            dist.destroy_process_group()
