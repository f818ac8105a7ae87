"""An `nn.Sequential` whose frozen layers also do the work of the modules that follow them.

It looks at its children on every call, so they can still be called, hooked, changed or sliced.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from hmlgsn_fast.nn.attributes import is_plain
from hmlgsn_fast.nn.freezing import layers
from hmlgsn_fast.ops.conv1d.call import MOST_POOL, Ending, Norm

# By layer: the batch norm of its filters, and how many dimensions its input then has.
_NORMS: dict[type, tuple[type, int]] = {
    layers.FrozenLinear: (nn.BatchNorm1d, 2),
    layers.FrozenConv1d: (nn.BatchNorm1d, 3),
    layers.FrozenConvTranspose1d: (nn.BatchNorm1d, 3),
    layers.FrozenConv2d: (nn.BatchNorm2d, 4),
}
_RECTIFIERS = (nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.ELU, layers.FrozenELU)


class FrozenSequential(nn.Sequential):
    def forward(self, input: Any) -> Any:
        if is_dynamo_compiling():
            return super().forward(input)
        modules: list[Any] = list(self._modules.values())
        done = 0
        while done < len(modules):
            layer, out, taken = modules[done], None, 0
            if type(layer) in _NORMS and type(input) is Tensor:
                ending, taken = _ending_of(layer, input, modules[done + 1 :])
                if taken and is_plain(layer, type(layer)):
                    out = layer.on_the_kernels(input, ending)
            input, done = (layer(input), done + 1) if out is None else (out, done + 1 + taken)
        return input


def gains(module: nn.Module) -> bool:
    children = list(module.children())
    return type(module) is nn.Sequential and any(type(each) in _NORMS for each in children[:-1])


def _ending_of(layer: nn.Module, x: Tensor, followers: Sequence[Any]) -> tuple[Ending, int]:
    """What the first of `followers` do, and how many of them that is."""
    norm_kind, dimensions = _NORMS[type(layer)]
    filters_are_second = x.dim() == dimensions
    norm, rectifier, slope, pool, taken = None, "none", None, 1, 0
    for module in followers:
        kind = type(module)
        if (
            kind is norm_kind
            and filters_are_second
            and (norm, rectifier, pool) == (None, "none", 1)
        ):
            if module.training or module.running_mean is None or not is_plain(module, kind):
                break
            norm = Norm(
                module.running_mean, module.running_var, module.weight, module.bias, module.eps
            )
        elif kind in _RECTIFIERS and (rectifier, pool) == ("none", 1) and is_plain(module, kind):
            if kind is nn.PReLU and not filters_are_second:
                break
            rectifier, slope = _rectifier_of(module)
        elif kind is nn.MaxPool1d and pool == 1 and type(layer) is layers.FrozenConv1d:
            if not is_plain(module, kind) or (pool := _pool_of(module)) == 1:
                break
        elif kind not in (nn.Dropout, nn.Identity) or module.training or not is_plain(module, kind):
            break
        taken += 1
    return Ending(norm, rectifier, slope, pool), taken


def _rectifier_of(module: Any) -> tuple[str, Any]:
    if isinstance(module, nn.ReLU):
        return "relu", None
    if isinstance(module, nn.ELU):
        return "elu", float(module.alpha)
    return "leaky", module.weight if isinstance(module, nn.PReLU) else float(module.negative_slope)


def _pool_of(module: nn.MaxPool1d) -> int:
    """1, unless its windows lie side by side."""
    size = module.kernel_size
    is_usual = (module.stride, module.padding, module.dilation) == (size, 0, 1)
    is_usual &= not (module.ceil_mode or module.return_indices)
    return size if is_usual and isinstance(size, int) and 1 < size <= MOST_POOL else 1
