"""What search and deduplication need of a model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Scorer(Protocol):
    @property
    def metric(self) -> str: ...

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]: ...

    def scores(self, apart: NDArray[np.float32]) -> NDArray[np.float64]: ...
