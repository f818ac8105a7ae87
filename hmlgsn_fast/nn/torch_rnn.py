"""`nn.GRU` and `nn.LSTM` on the fused CPU kernels, and the call that swaps them in."""

import copy
import logging
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from hmlgsn_fast.nn.attributes import parameter
from hmlgsn_fast.ops import modes
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.ops.rnn import fused_rnn

Model = TypeVar("Model", bound=nn.Module)
_log = logging.getLogger("hmlgsn_fast")


class _Fused:
    def forward(self, input: Any, hx: Any = None) -> Any:
        """As torch's: the last layer's states, and every layer's final ones.

        Args:
            input: [T, B, input_size], or [B, T, input_size] with `batch_first`; [T, input_size];
                or a `PackedSequence`.
            hx: the initial state, [layers * directions, B, hidden_size], and for an LSTM a pair of
                them. Zeros by default.
        """
        if modes.compiler_skips_rnns():
            return torch.compiler.disable(_Fused.forward)(self, input, hx)
        return _fused_forward(self, input, hx) or super().forward(input, hx)  # type: ignore[misc]

    def __prepare_scriptable__(self) -> Any:
        """TorchScript cannot call the kernels, so it gets torch's layer on the same parameters."""
        if type(self) not in (GRU, LSTM):
            return self
        plain = copy.copy(self)
        plain.__class__ = type(self).__bases__[1]
        return plain


class GRU(_Fused, nn.GRU):  # type: ignore[misc]
    """`nn.GRU`, with the same arguments, call and `state_dict`, on fused CPU kernels.

    What the kernels do not cover runs torch's own code; on a GPU that is cuDNN.

    Args:
        input_size: the features of a word.
        hidden_size: the state's width, in each direction.
        num_layers: how many layers are stacked.
        bias: whether the gates have biases.
        batch_first: whether padded input and output are [B, T, features], not [T, B, features].
        dropout: applied between layers, in training.
        bidirectional: whether each layer also reads backward.
        device: where the parameters are made.
        dtype: their type.
    """


class LSTM(_Fused, nn.LSTM):  # type: ignore[misc]
    """`nn.LSTM`, with the same arguments, call and `state_dict`, on fused CPU kernels.

    What the kernels do not cover runs torch's own code; on a GPU that is cuDNN.

    Args:
        input_size: the features of a word.
        hidden_size: the state's width, in each direction.
        num_layers: how many layers are stacked.
        bias: whether the gates have biases.
        batch_first: whether padded input and output are [B, T, features], not [T, B, features].
        dropout: applied between layers, in training.
        bidirectional: whether each layer also reads backward.
        proj_size: if not 0, the width that the state is projected to. That runs torch's own code.
        device: where the parameters are made.
        dtype: their type.
    """


_REPLACEMENTS: dict[type, type] = {nn.GRU: GRU, nn.LSTM: LSTM}


def accelerate(model: Model) -> Model:
    """Turns every plain `nn.GRU` and `nn.LSTM` in `model` into `GRU` and `LSTM`, and returns it.

    The layers stay the same objects, so their parameters, hooks and `state_dict` keys are kept.
    The "hmlgsn_fast" logger names each swapped layer at INFO, and each one left at WARNING.

    Args:
        model: any module, which is changed in place.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        kind = getattr(module, "original_name", type(module).__name__)
        scripted = isinstance(module, torch.jit.ScriptModule) and kind in ("GRU", "LSTM")
        if isinstance(module, _Fused) or not (
            scripted or isinstance(module, nn.RNNBase | nn.RNNCellBase)
        ):
            continue
        if reason := "it is compiled TorchScript" if scripted else _reason_to_leave(module):
            _log.warning("left %s (%s): %s", name or "the model", kind, reason)
        else:
            module.__class__ = _REPLACEMENTS[type(module)]
            _log.info("swapped %s (%s)", name or "the model", kind)
    return model


def _reason_to_leave(module: nn.Module) -> str | None:
    if not isinstance(module, nn.GRU | nn.LSTM):
        return "only nn.GRU and nn.LSTM have kernels"
    if nn.utils.parametrize.is_parametrized(module):
        return "it is parametrised; accelerate first, then parametrise"
    if type(module) not in _REPLACEMENTS:
        return f"it is a subclass; derive it from hmlgsn_fast.{module.mode} instead"
    if "forward" in vars(module):
        return "its forward has been replaced"
    if module.proj_size:
        return "there is no kernel for proj_size"
    return None


def _fused_forward(module: Any, given: Any, hx: Any) -> tuple[Any, Any] | None:
    """None where torch's code should run, which also explains what is wrong with bad input."""
    packed = isinstance(given, PackedSequence)
    fields: Any = given if packed else (given, None, None, None)
    x, batch_sizes, order, inverse = fields
    if not (isinstance(x, Tensor) and x.is_cpu and cpu.IS_BUILT and modes.allows_fast_path()):
        return None
    if module.proj_size or x.dim() not in ((2,) if packed else (2, 3)) or x.numel() == 0:
        return None
    if x.dtype not in (torch.float32, torch.float64) or x.shape[-1] != module.input_size:
        return None
    unbatched, lstm = not packed and x.dim() == 2, module.mode == "LSTM"
    transposed = module.batch_first and x.dim() == 3
    x = x[:, None] if unbatched else x.transpose(0, 1) if transposed else x
    directions, hidden = 1 + bool(module.bidirectional), module.hidden_size
    batch = () if unbatched else (int(batch_sizes[0]) if packed else x.shape[1],)
    states = [] if hx is None else list(hx) if lstm and isinstance(hx, tuple | list) else [hx]
    weights = [parameter(module, name) for name in module._flat_weights_names]
    if not modes.is_eager(x, *states, *weights) or (states and len(states) != 1 + lstm):
        return None
    if any(t.dtype is not x.dtype or not t.is_cpu for t in states + weights) or any(
        state.shape != (module.num_layers * directions, *batch, hidden) for state in states
    ):
        return None

    initial = (torch.cat(states, dim=-1) if lstm else hx) if states else None
    if initial is not None and (unbatched or order is not None):
        initial = initial[:, None] if unbatched else initial.index_select(1, order)
    x, final = _run_layers(
        module, x, batch_sizes.contiguous() if packed else None, initial, weights
    )
    if unbatched:
        x, final = x[:, 0], final[:, 0]
    elif inverse is not None:
        final = final.index_select(1, inverse)
    if packed:
        x = PackedSequence(x, batch_sizes, order, inverse)
    # Copies, as torch's are: a view could not be detached in place.
    finals = tuple(part.clone() for part in final.split(hidden, dim=-1)) if lstm else final
    return x.transpose(0, 1) if transposed else x, finals


def _run_layers(
    module: Any,
    x: Tensor,
    batch_sizes: Tensor | None,
    initial: Tensor | None,
    weights: list[Tensor],
) -> tuple[Tensor, Tensor]:
    layer = cpu.Layer(module.mode.lower(), "states", time_major=True, batch_invariant=False)
    directions, finals = 1 + bool(module.bidirectional), []
    if not module.bias:
        zeros = [x.new_zeros(len(weights[0]))] * 2
        weights = [w for i in range(0, len(weights), 2) for w in weights[i : i + 2] + zeros]
    for first in range(0, module.num_layers * directions, directions):
        if first and module.training and module.dropout:
            x = functional.dropout(x, module.dropout)
        start = None if initial is None else initial[first : first + directions]
        own = weights[4 * first : 4 * (first + directions)]
        x, final = fused_rnn(layer, [x], own, batch_sizes, start)
        finals.append(final)
    return x, torch.cat(finals) if len(finals) > 1 else finals[0]
