"""The choice among a native module's builds of its kernels."""

import os
from collections.abc import Sequence
from typing import Any


def chosen_instruction_set(supported: Sequence[Any]) -> Any:
    """The last of `supported`, which is the best, or the one that HMLGSN_ISA names."""
    by_name = {kernels.name: kernels for kernels in supported}
    name = os.environ.get("HMLGSN_ISA") or supported[-1].name
    if name not in by_name:
        raise ValueError(
            f"HMLGSN_ISA is {name!r}, but this machine runs only {', '.join(by_name)}; "
            "name one of them, or unset it"
        )
    return by_name[name]
