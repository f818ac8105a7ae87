"""Whether float32 convolutions may run in TF32."""

import torch


def allows_tf32() -> bool:
    """What torch says for its own. Once its newer switch is set, reading the older one raises."""
    convolutions = getattr(torch.backends.cudnn, "conv", None)
    if convolutions is None:
        return bool(torch.backends.cudnn.allow_tf32)
    return bool(convolutions.fp32_precision == "tf32")
