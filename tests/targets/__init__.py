"""What the shared suite runs on. Each module here offers `targets() -> list[Target]`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    backend: str
    device: str = "cpu"
    # Entered around each test: picks an instruction set, or swaps in an emulated module.
    activate: Callable[[], AbstractContextManager] = nullcontext
    # Interpreted or emulated: gets fewer and smaller examples, and no torch.compile.
    slow: bool = False
    skip: str | None = None
