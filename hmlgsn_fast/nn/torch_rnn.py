"""`nn.GRU` and `nn.LSTM` on the fused CPU kernels, and the call that swaps them in."""

import copy
import logging
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.nn.utils.rnn import PackedSequence

from hmlgsn_fast import cells
from hmlgsn_fast.nn.attributes import as_fx_node
from hmlgsn_fast.ops import torch_state
from hmlgsn_fast.ops.rnn import stand_in
from hmlgsn_fast.ops.rnn.call import stand_ins

Model = TypeVar("Model", bound=nn.Module)
_CELLS = {str(cell.operator).upper(): cell for cell in cells.CELLS.values()}  # by torch's `mode`
_log = logging.getLogger("hmlgsn_fast")


class Fused:
    """What makes one of torch's recurrent layers call the kernels."""

    _packed: Any = None  # its weights, once it is frozen

    def forward(self, input: Any, hx: Any = None) -> Any:
        """As torch's: the last layer's states, and every layer's final ones.

        Args:
            input: [T, B, input_size], or [B, T, input_size] with `batch_first`; [T, input_size];
                or a `PackedSequence`.
            hx: the initial state, [layers * directions, B, hidden_size], and for an LSTM a pair of
                them. Zeros by default.
        """
        if is_dynamo_compiling():
            if self._packed is not None or torch_state.compiler_skips_rnns():
                return torch.compiler.disable(Fused.forward)(self, input, hx)
        elif results := _as_torch(self, input, hx):
            return results
        elif isinstance(input, Proxy):
            return as_fx_node(self, "forward", input, hx)  # type: ignore[arg-type]
        return super().forward(input, hx)  # type: ignore[misc]

    def __prepare_scriptable__(self) -> Any:
        """TorchScript cannot call the kernels, so it gets torch's layer on the same parameters."""
        if type(self) not in (GRU, LSTM):
            return self
        plain = copy.copy(self)
        plain.__class__ = type(self).__bases__[1]
        return plain


class GRU(Fused, nn.GRU):  # type: ignore[misc]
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


class LSTM(Fused, nn.LSTM):  # type: ignore[misc]
    """`nn.LSTM`, with the same arguments, call and `state_dict`, on fused CPU kernels.

    It takes the arguments of `GRU`, and `proj_size`: if not 0, the width that the state is
    projected to. That, and all else that the kernels do not cover, runs torch's own code.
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
    swapped = False
    for name, module in model.named_modules():
        kind = getattr(module, "original_name", type(module).__name__)
        scripted = isinstance(module, torch.jit.ScriptModule) and kind in ("GRU", "LSTM")
        swapped |= isinstance(module, Fused)
        if isinstance(module, Fused) or not (
            scripted or isinstance(module, nn.RNNBase | nn.RNNCellBase)
        ):
            continue
        if reason := "it is compiled TorchScript" if scripted else _reason_to_leave(module):
            _log.warning("left %s (%s): %s", name or "the model", kind, reason)
        else:
            module.__class__ = _REPLACEMENTS[type(module)]
            _log.info("swapped %s (%s)", name or "the model", kind)
            swapped = True
    if not swapped:
        _log.warning(
            "swapped nothing; hmlgsn_fast.enable() also serves subclasses, cells, scripted "
            "models and text CNNs"
        )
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


def _as_torch(module: Any, given: Any, hx: Any) -> tuple[Any, Any] | None:
    """What torch's layer returns. None where torch's code should run."""
    is_pair = module.mode == "LSTM"
    initial = () if hx is None else hx if is_pair and isinstance(hx, (tuple, list)) else (hx,)
    if isinstance(given, Tensor) and given.dim() != 2:
        results = _run(module, given, None, initial, module.batch_first)
    elif isinstance(given, Tensor) and _are_states(initial, 2):
        results = _run(module, given[:, None], None, [h[:, None] for h in initial], False)
        results = results and [result[:, 0] for result in results]
    elif isinstance(given, PackedSequence) and given.data.is_cpu and _are_states(initial, 3):
        x, batch_sizes, order, inverse = given
        results = _run(module, x, batch_sizes, _reordered(initial, order), False)
        results = results and [given._replace(data=results[0]), *_reordered(results[1:], inverse)]
    else:
        return None
    return results and (results[0], tuple(results[1:]) if is_pair else results[1])


def _are_states(initial: Any, dims: int) -> bool:
    return all(isinstance(state, Tensor) and state.dim() == dims for state in initial)


def _reordered(states: Any, order: Tensor | None) -> Any:
    return states if order is None else [state.index_select(1, order) for state in states]


def _run(module: Any, x: Tensor, batch_sizes: Any, initial: Any, batch_first: bool) -> Any:
    state = module.__dict__  # quicker than a module's attributes
    if (packed := state.get("_packed")) is not None:
        return stand_in.run_layers(packed.stacks, packed, x, batch_sizes, initial, batch_first, 0)
    if not x.is_cpu or state["proj_size"]:
        return None
    layers, weights = state["num_layers"], flat_weights(module)
    stacks = stand_ins(_CELLS[state["mode"]].name, layers, state["bidirectional"], state["bias"])
    dropout = state["dropout"] if layers > 1 and state["training"] else 0
    results = stand_in.run_layers(stacks, weights, x, batch_sizes, initial, batch_first, dropout)
    # The kernels check the weights against the initial states, where there are any.
    if results is None or not (initial or results[1].shape[2] == state["hidden_size"]):
        _check_weights(module, weights)
        return None
    return results


def flat_weights(module: Any) -> list[Tensor]:
    """Those that torch's layer would use. Its own check for replaced ones is slow."""
    held, attributes = module._parameters, module.__dict__
    for last_seen, name in zip(module._flat_weight_refs, module._flat_weights_names, strict=False):
        if last_seen is None or held.get(name) is not last_seen() or name in attributes:
            module._update_flat_weights()
            break
    return module._flat_weights


def _check_weights(module: Any, weights: list[Any]) -> None:
    """Before torch is left to find the fault: its LSTM on oneDNN reads weights of any shape."""
    if torch.jit.is_tracing():  # which would warn of each comparison
        return
    hidden, directions = module.hidden_size, 2 if module.bidirectional else 1
    for name, weight in zip(module._flat_weights_names, weights, strict=False):
        inputs = module.input_size if "_l0" in name else directions * hidden
        columns = {"weight_ih": (inputs,), "weight_hh": (hidden,)}.get(name[:9], ())
        if isinstance(weight, Tensor) and weight.shape != (
            shape := (_CELLS[module.mode].gates * hidden, *columns)
        ):
            raise RuntimeError(f"{name} has shape {tuple(weight.shape)}, but must be {shape}")
