"""Tuned token vectors, kept as int8 differences from the table that they started from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.arrays import Arrays, require


@dataclass(frozen=True, eq=False)
class Tuning:
    ids: NDArray[np.int32]  # sorted, and at least one
    steps: NDArray[np.int8]  # [ids, dim]
    scales: NDArray[np.float32]  # the size of one step, for each id

    @classmethod
    def quantised(cls, ids: NDArray[np.int64], differences: NDArray[np.float32]) -> Self:
        order = np.argsort(ids)
        scales = np.abs(differences).max(axis=1) / np.float32(127)
        steps = np.rint(differences / np.where(scales > 0, scales, 1)[:, None]).clip(-127, 127)
        return cls(ids[order].astype(np.int32), steps[order].astype(np.int8), scales[order])

    @classmethod
    def from_arrays(cls, arrays: Arrays, size: int, dim: int) -> Self:
        ids = require(arrays, "ids", np.int32, None)
        steps = require(arrays, "steps", np.int8, len(ids), dim)
        scales = require(arrays, "scales", np.float32, len(ids))
        ascending = (np.diff(ids, prepend=-1, append=size) > 0).all()
        if not (len(ids) and ascending and np.isfinite(scales).all()):
            raise ValueError("the ids or scales of the tuned vectors are out of range")
        return cls(ids, steps, scales)

    def arrays(self) -> Arrays:
        return {"ids": self.ids, "steps": self.steps, "scales": self.scales}

    def over(self, older: Self) -> Self:
        """Return these rows, with those of `older` that they do not replace."""
        ids, first = np.unique(np.concatenate([self.ids, older.ids]), return_index=True)
        steps = np.concatenate([self.steps, older.steps])[first]
        return type(self)(ids, steps, np.concatenate([self.scales, older.scales])[first])

    def add_to(self, rows: NDArray[np.float32], ids: NDArray[np.int64]) -> None:
        places = self.ids.searchsorted(ids.astype(np.int32)).clip(max=len(self.ids) - 1)
        tuned = self.ids[places] == ids
        places = places[tuned]
        rows[tuned] += self.steps[places] * self.scales[places, None]
