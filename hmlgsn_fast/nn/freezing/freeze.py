"""Goes through a model, and freezes each layer that has a kernel."""

import logging
from typing import TypeVar

import torch
from torch import nn

from hmlgsn_fast._support.checks import check_choice
from hmlgsn_fast.nn.convolutions import Convolutions
from hmlgsn_fast.nn.freezing import guards, layers, sequential
from hmlgsn_fast.nn.freezing.copying import copy_for_inference, fold_parametrisations
from hmlgsn_fast.nn.freezing.kinds import LeftAsItIs, freezer_of
from hmlgsn_fast.nn.hmlgsn import HMLGSN
from hmlgsn_fast.ops import dispatch
from hmlgsn_fast.ops.packed import PRECISIONS

Model = TypeVar("Model", bound=nn.Module)
_log = logging.getLogger("hmlgsn_fast")


def freeze(model: Model, precision: str = "float32") -> Model:
    """A copy of `model` for inference on a CPU, with the same calls and results, but faster.

    In it the linear layers, the convolutions along one axis, the recurrent layers and cells, and
    this library's own layers hold packed weights. It cannot be trained; `model` is left as it was.
    The "hmlgsn_fast" logger names each layer that was frozen at INFO, and each that was left, and
    why, at WARNING.

    Args:
        model: any module that is not TorchScript.
        precision: of the products: "float32", "int16", or "int8", which stores only the weights so.
            A layer that would not be faster in whole numbers stays float32.
    """
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            "model is TorchScript, whose layers cannot be changed; "
            "freeze the module that was scripted or traced"
        )
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, not {type(model).__name__}")
    check_choice("precision", precision, PRECISIONS)
    dispatch.kernels("cpu", torch.device("cpu"))  # raises if there are none
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        model = copy_for_inference(model)
        frozen = _freeze_layers(model, PRECISIONS[precision])
    for module in model.modules():
        if sequential.gains(module):
            module.__class__ = sequential.FrozenSequential
        elif type(module) is nn.ELU:
            module.__class__ = layers.FrozenELU
    guards.protect(model, frozen)
    return model


def _freeze_layers(model: nn.Module, dtype: torch.dtype) -> set[nn.Module]:
    frozen, replaced, found = set(), set(), False
    parts = {part for module in model.modules() for part in _parts_of(module)}
    for name, layer in list(model.named_modules()):
        if layer in parts or (freezer := freezer_of(layer)) is None:
            continue
        label, found = f"{name or 'the model'} ({type(layer).__name__})", True
        try:
            for module in layer.modules() if isinstance(layer, Convolutions) else [layer]:
                fold_parametrisations(module)
            before = set(layer.parameters())
            packed = freezer(layer, dtype)
        except LeftAsItIs as reason:
            _log.warning("left %s: %s", label, reason)
            continue
        replaced |= before - set(layer.parameters())
        frozen.add(layer)
        _log.info("froze %s in %s", label, packed.precision)
    for name, values in model.named_parameters():
        if values in replaced:
            _log.warning("%s was shared with a frozen layer, which will not see it change", name)
    if not found:
        _log.warning("froze nothing: there is no linear, 1-D convolutional or recurrent layer")
    return frozen


def _parts_of(module: nn.Module) -> list[nn.Module]:
    """The children that are not frozen as layers of their own."""
    if isinstance(module, Convolutions):
        return list(module.convs)
    if isinstance(module, nn.MultiheadAttention):  # it reads this one's weights, and never calls it
        return [module.out_proj]
    if isinstance(module, HMLGSN):  # these are small, and so it keeps its bits
        return [child for child in module.children() if isinstance(child, nn.Linear)]
    return []
