"""From the name of a device to one that exists."""

import torch

from hmlgsn_fast._support import torchrun


def resolve_device(name: str | torch.device) -> torch.device:
    """The named device. "auto" is a GPU where there is one; under torchrun, this rank's GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"device is {str(name)!r}, but must be auto, cpu, cuda or cuda:N")
    if device.type == "cpu":
        return torch.device("cpu")

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    index = torchrun.local_rank() if device.index is None else device.index
    if index is None:
        index = torch.cuda.current_device() if count else 0
    if index >= count:
        raise ValueError(
            f"device cuda:{index} is not there: torch {torch.__version__} sees {count} GPUs; "
            "use the device cpu"
        )
    return torch.device("cuda", index)
