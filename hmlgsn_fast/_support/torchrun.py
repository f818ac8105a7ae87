"""This process's place among those that torchrun started. A lone process is rank 0 of 1."""

import os


def local_rank() -> int | None:
    """None where no launcher started this process."""
    return int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else None


def rank() -> int:
    return _launched("RANK", 0)


def world_size() -> int:
    return _launched("WORLD_SIZE", 1)


def _launched(variable: str, alone: int) -> int:
    # Schedulers set RANK and WORLD_SIZE for a whole job; only a launcher sets LOCAL_RANK.
    return alone if local_rank() is None else int(os.environ.get(variable, alone))
