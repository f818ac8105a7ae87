"""The copy of a model that is frozen: in eval mode, with no gradients and plain weights."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.overrides import TorchFunctionMode

Model = TypeVar("Model", bound=nn.Module)


class _Detaching(TorchFunctionMode):
    """`deepcopy` refuses what a model keeps of a computation, such as a state or a distribution."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and args[0].requires_grad:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def copy_for_inference(model: Model) -> Model:
    with _Detaching(), torch.no_grad():
        model = copy.deepcopy(model)
    model.eval()
    _without_gradients(model)
    return model


def fold_parametrisations(layer: Any) -> None:
    """Makes plain parameters of the weights that `layer` computes, as it would in eval mode."""
    from torch.nn.utils import prune  # `import torch` leaves it out

    for key, hook in list(layer._forward_pre_hooks.items()):
        if isinstance(hook, SpectralNorm):
            nn.utils.remove_spectral_norm(layer, hook.name)
        elif isinstance(hook, WeightNorm | prune.BasePruningMethod):
            hook.remove(layer)
            del layer._forward_pre_hooks[key]
    if parametrize.is_parametrized(layer):
        # Torch's own removal would change the layer's class, which the original shares.
        weights = {name: getattr(layer, name) for name in layer.parametrizations}
        layer.__class__ = parametrize.type_before_parametrizations(layer)
        del layer._modules["parametrizations"]
        for name, values in weights.items():
            setattr(layer, name, nn.Parameter(values))
    layer._load_state_dict_pre_hooks.clear()  # theirs cannot be pickled, and nothing will be loaded
    _without_gradients(layer)


def _without_gradients(module: nn.Module) -> None:
    for values in module.parameters():
        values.requires_grad = False  # a lazy parameter has no `requires_grad_`
