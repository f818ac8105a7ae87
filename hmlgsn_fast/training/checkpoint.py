"""The state of an unfinished run, as safetensors files with JSON in their headers."""

import contextlib
import json
import logging
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from hmlgsn_fast._support.files import atomic_file

logger = logging.getLogger(__name__)

FOLDER = "training-state"
STAGES = ("teacher", "pretraining", "training")


class State(NamedTuple):
    tensors: dict[str, Tensor]
    facts: dict[str, Any]


class Checkpoints:
    """One file per stage of a run, under the model's folder. With no folder, nothing is kept.

    `identity` says which run this is: a state saved under another is not resumed.
    """

    def __init__(
        self,
        out: Path | None = None,
        identity: dict[str, Any] | None = None,
        *,
        resume: bool = False,
        writes: bool = True,
    ) -> None:
        self.folder = None if out is None else out / FOLDER
        self._identity = json.loads(json.dumps(identity or {}))
        self._resume = resume
        self._writes = writes
        exists = any(path.exists() for path in self._paths().values())
        if resume and not exists:
            logger.info("there is no unfinished run in %s, so training starts afresh", out)
        if exists and writes and not resume:
            warnings.warn(
                f"{out} holds an unfinished run, which this one will replace after its first "
                "epoch; to go on with that run, stop now and add --resume",
                stacklevel=2,
            )

    def save(self, stage: str, state: State) -> None:
        if self.folder is None or not self._writes:
            return
        tensors = {name: t.detach().cpu().contiguous() for name, t in state.tensors.items()}
        header = {"identity": json.dumps(self._identity), "facts": json.dumps(state.facts)}
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic_file(self._paths()[stage]) as file:
            file.write(safetensors.torch.save(tensors, header))
        if not self._resume:  # later stages can only be left over from another run
            for later in STAGES[STAGES.index(stage) + 1 :]:
                self._paths()[later].unlink(missing_ok=True)

    def load(self, stage: str) -> State | None:
        path = self._paths().get(stage)
        if not self._resume or path is None or not path.exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                identity, facts = (json.loads(file.metadata()[k]) for k in ("identity", "facts"))
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged ({error}); train without --resume") from error
        if differing := [
            key for key, value in self._identity.items() if identity.get(key) != value
        ]:
            raise ValueError(
                f"the run in {path.parent} differs from this one in its {' and '.join(differing)}; "
                "repeat its arguments, or train without --resume"
            )
        return State(tensors, facts)

    def remove(self) -> None:
        if self.folder is not None and self._writes:
            # A kill in the middle of a save leaves a partial file behind.
            for path in (*self._paths().values(), *self.folder.glob(".*.partial")):
                path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def _paths(self) -> dict[str, Path]:
        return {stage: self.folder / f"{stage}.safetensors" for stage in STAGES if self.folder}
