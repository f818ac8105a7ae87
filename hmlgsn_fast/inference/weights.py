"""A network as stored arrays, and back. The format holds only what its configuration builds."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import nn

from hmlgsn_fast._support.arrays import Arrays
from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.storage.folder import NETWORK
from hmlgsn_fast.storage.manifest import MANIFEST


def to_arrays(network: HMLGSN) -> Arrays:
    if altered := _first_altered(network):
        raise ValueError(
            f"its {altered} is not as the network's configuration builds it, and a model folder "
            "holds only plain weights. Fold the change into them first, as prune.remove and "
            "parametrize.remove_parametrizations do, or pickle the model"
        )
    state = network.state_dict().items()
    arrays = {name: tensor.to("cpu", torch.float32, copy=True).numpy() for name, tensor in state}
    _check_finite(arrays)
    return arrays


def to_network(arrays: Arrays, config: Mapping[str, Any]) -> HMLGSN:
    with np.errstate(over="ignore"):
        arrays = {name: array.astype(np.float32, order="C") for name, array in arrays.items()}
    _check_finite(arrays)
    with torch.inference_mode(False):  # or the weights could never be trained
        network = on_meta(config)
        expected, found = _shapes(network.state_dict()), _shapes(arrays)
        if name := _first_difference(expected, found):
            raise ValueError(
                f"{name} is {found.get(name, 'absent')} in {NETWORK}, "
                f"but {expected.get(name, 'absent')} by {MANIFEST}"
            )
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        network.load_state_dict(tensors, assign=True)
    return network.eval()


def on_meta(config: Mapping[str, Any]) -> HMLGSN:
    """A network that takes no memory, whatever its sizes, and draws no random numbers."""
    try:
        with torch.device("meta"):
            return HMLGSN(**config)
    except RuntimeError as error:
        raise ValueError(f"a network cannot be built from {dict(config)}") from error


def round_trips(network: HMLGSN) -> bool:
    """Whether `to_network` would give back a network that computes just what this one does."""
    return (
        _first_altered(network) is None
        and network.backend == "auto"
        and not any(m._forward_hooks or m._forward_pre_hooks for m in network.modules())
        and all(p.dtype is torch.float32 and p.isfinite().all() for p in network.parameters())
    )


def _first_altered(network: HMLGSN) -> str | None:
    def describe(module: nn.Module) -> dict[str, Any]:
        kinds = {
            name or "network": (type(child), getattr(child, "activation", None))
            for name, child in module.named_modules()
        }
        return kinds | _shapes(module.state_dict())

    return _first_difference(describe(on_meta(asdict(network.config))), describe(network))


def _shapes(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: list(array.shape) for name, array in arrays.items()}


def _first_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    return min((name for name in {*one, *other} if one.get(name) != other.get(name)), default=None)


def _check_finite(arrays: Arrays) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds NaN or infinity")
