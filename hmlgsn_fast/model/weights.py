"""A network's module as plain arrays, and back. They hold only what its configuration builds."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from hmlgsn_fast._support.arrays import Arrays, first_difference, shapes_of
from hmlgsn_fast.config import NetworkConfig
from hmlgsn_fast.inference.folded import FoldedEncoder
from hmlgsn_fast.nn import HMLGSN, BiGRU, GroupCNN
from hmlgsn_fast.nn.attributes import child, is_plain, parameter
from hmlgsn_fast.nn.recurrent import Recurrent
from hmlgsn_fast.text.native import engine


def to_arrays(network: HMLGSN) -> Arrays:
    if altered := _first_altered(network):
        raise ValueError(
            f"its {altered} is not as the network's configuration builds it, and a model folder "
            "holds only plain weights. Fold the change into them first, as prune.remove and "
            "parametrize.remove_parametrizations do, or pickle the model"
        )
    return copied(network.state_dict())


def to_network(arrays: Arrays, config: NetworkConfig) -> HMLGSN:
    with torch.inference_mode(False):  # or the weights could never be trained
        network = on_meta(asdict(config))
        tensors = {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
        network.load_state_dict(tensors, assign=True)
    return network.eval()


def copied(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: t.detach().to("cpu", torch.float32).numpy().copy() for name, t in tensors.items()}


def equal(tensors: Mapping[str, Tensor], arrays: Arrays) -> bool:
    """For the result of `foldable`. A change through `.data` leaves no trace but its values."""
    contiguous = ((tensor.contiguous(), arrays[name]) for name, tensor in tensors.items())
    return all(engine.same_bytes(tensor.data_ptr(), array) for tensor, array in contiguous)


def foldable(network: HMLGSN) -> dict[str, Tensor] | None:
    """Its weights by name, if folded inference on them gives what its `encode` would."""
    config = network.config
    cnn, rnn, output, gates = (child(network, name) for name in ("cnn", "rnn", "output", "gates"))
    if not (
        FoldedEncoder.covers(config)
        and type(network) is HMLGSN
        and "encode" not in vars(network)
        and _backends(network) <= {"auto", "cpu"}
        and (rnn is not None and is_plain(rnn, BiGRU, Recurrent) and rnn.cell == config.cell)
        and (
            cnn is None
            or (
                is_plain(cnn, GroupCNN) and all(is_plain(c, nn.Conv1d) for c in child(cnn, "convs"))
            )
        )
        and (cnn is None or cnn.activation == "tanh")
        and (output is None or (is_plain(output, nn.Linear) and parameter(output, "bias") is None))
        and (gates is None or is_plain(gates, nn.Linear))
    ):
        return None
    convs = () if cnn is None else child(cnn, "convs")
    with torch.no_grad():
        tensors = [parameter(conv, name) for conv in convs for name in ("weight", "bias")]
        tensors += rnn.weights + ([] if output is None else [parameter(output, "weight")])
        if gates is not None:
            tensors = [network.signs, *tensors, *(parameter(gates, n) for n in ("weight", "bias"))]
    shapes = config.weight_shapes()
    if not all(type(t) in (nn.Parameter, Tensor) for t in tensors):
        return None
    if not all(t.is_cpu and t.dtype is torch.float32 for t in tensors):
        return None
    if [list(tensor.shape) for tensor in tensors] != list(shapes.values()):
        return None
    return dict(zip(shapes, tensors, strict=True))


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
        and _backends(network) == {"auto"}
        and not any(m._forward_hooks or m._forward_pre_hooks for m in network.modules())
        and all(p.dtype is torch.float32 and p.isfinite().all() for p in network.parameters())
    )


def _backends(network: HMLGSN) -> set[str]:
    layers = (network, child(network, "cnn"), child(network, "rnn"))
    return {getattr(layer, "backend", network.backend) for layer in layers}


def _first_altered(network: HMLGSN) -> str | None:
    def is_frozen(module: nn.Module) -> bool:
        return getattr(module, "_packed", None) is not None

    def kinds(module: nn.Module) -> dict[str, Any]:
        return {
            name or "network": (type(child), getattr(child, "activation", None), is_frozen(child))
            for name, child in module.named_modules()
        }

    built = on_meta(asdict(network.config))
    # These come first, since a frozen layer has no state_dict.
    if altered := first_difference(kinds(built), kinds(network)):
        return altered
    return first_difference(shapes_of(built.state_dict()), shapes_of(network.state_dict()))
