"""Random numbers of a run's own. Torch's global generator is shared by every thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_INITIALISERS = {Tensor.normal_, Tensor.uniform_, nn.init.kaiming_uniform_, nn.init.uniform_}
_global_generator = threading.Lock()


def seed_of(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


class SeededInit(TorchFunctionMode):
    """Modules built in this thread draw their weights from a generator with this seed."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed_of(seed))

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _INITIALISERS:
            kwargs = {**kwargs, "generator": self._generator}
        return function(*args, **kwargs)


@contextmanager
def global_seed(device: torch.device, seed: int) -> Iterator[None]:
    """For other libraries' code, which takes no generator: one run at a time, then restored."""
    gpus = [device] if device.type == "cuda" else []
    with _global_generator, torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed_of(seed))
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed_of(seed))
        yield
