"""The state of an unfinished run, as safetensors files with JSON in their headers."""

import contextlib
import hashlib
import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from hmlgsn_fast._support.files import atomic_file
from hmlgsn_fast.migrations import training_states as migrations
from hmlgsn_fast.storage.manifest import check_version
from hmlgsn_fast.training.distributed import ProcessGroup

logger = logging.getLogger(__name__)

FOLDER = "training-state"
FORMAT_VERSION = 3
STAGES = ("teacher", "pretraining", "training")


class State(NamedTuple):
    tensors: dict[str, Tensor]
    progress: dict[str, Any]


class Checkpoints:
    """One file per stage of a run, under the model's folder. With no folder, nothing is kept.

    Only rank 0 reads and writes, and it sends what it reads to the others.
    """

    def __init__(
        self,
        out: Path | None,
        group: ProcessGroup,
        *,
        resume: bool = False,
        overwrite: bool = False,
    ) -> None:
        # Says which run this is: a state saved under another identity is not resumed.
        self.identity: dict[str, Any] = {}
        self.folder = None if out is None else out / FOLDER
        self._group, self._resume = group, resume
        self._saved: dict[str, tuple[dict[str, Any], State]] = {}
        found = {stage: path for stage, path in self._paths().items() if path.exists()}
        if resume:
            self._saved = group.broadcast(lambda: {s: _read(path) for s, path in found.items()})
            if group.any(bool(found)) and not self._saved:
                raise ValueError(
                    f"another node has the unfinished run in {out}, but rank 0's has not; "
                    "copy that folder there, or make that node rank 0"
                )
            if not self._saved:
                logger.info("there is no unfinished run in %s, so training starts afresh", out)
        elif group.any(bool(found)) and not overwrite:
            raise FileExistsError(
                f"{out} holds an unfinished run; go on with it with --resume, or replace it with "
                "--overwrite (resume=True or overwrite=True in Python)"
            )

    @property
    def saved_identity(self) -> dict[str, Any]:
        """That of the run being resumed; empty if there is none."""
        return next((identity for identity, _ in self._saved.values()), {})

    def save(self, stage: str, state: State) -> None:
        if self.folder is None or not self._group.is_main:
            return
        tensors = {name: t.detach().cpu().contiguous() for name, t in state.tensors.items()}
        fields = {"format_version": FORMAT_VERSION, "identity": self.identity}
        fields["progress"] = state.progress
        header = {name: json.dumps(value) for name, value in fields.items()}
        header["sha256"] = _checksum(header, tensors)
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic_file(self._paths()[stage]) as file:
            file.write(safetensors.torch.save(tensors, header))
        if not self._resume:  # later stages can only be left over from another run
            for later in STAGES[STAGES.index(stage) + 1 :]:
                self._paths()[later].unlink(missing_ok=True)

    def load(self, stage: str) -> State | None:
        if stage not in self._saved:
            return None
        identity, state = self._saved.pop(stage)
        ours = json.loads(json.dumps(self.identity))
        differing = [key for key, value in ours.items() if identity.get(key) != value]
        if self._group.any(bool(differing)):
            raise ValueError(
                f"the run in {self.folder} differs from this one in its "
                f"{' and '.join(differing) or 'inputs on another rank'}; "
                "repeat its arguments, or train without --resume"
            )
        return state

    def remove(self) -> None:
        if self.folder is not None and self._group.is_main:
            # A kill in the middle of a save leaves a partial file behind.
            for path in (*self._paths().values(), *self.folder.glob(".*.partial")):
                path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def _paths(self) -> dict[str, Path]:
        return {stage: self.folder / f"{stage}.safetensors" for stage in STAGES if self.folder}


def _read(path: Path) -> tuple[dict[str, Any], State]:
    try:
        with safe_open(path, "pt") as file:
            header = dict(file.metadata())
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        checksum = header.pop("sha256", None)
        fields = {name: json.loads(text) for name, text in header.items()}
        if migrations.is_format_1(fields):
            logger.info("%s is of format 1, which has no checksum to verify", path)
        elif fields["format_version"] <= FORMAT_VERSION and checksum != _checksum(header, tensors):
            raise ValueError("it does not match its checksum")
        fields, tensors = migrations.upgraded(fields, tensors)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error}); train without --resume") from error
    check_version(fields, path, FORMAT_VERSION)
    return fields["identity"], State(tensors, fields["progress"])


def _checksum(header: dict[str, str], tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.numpy().data)
    return digest.hexdigest()
