"""`GRU`, `LSTM` and `enable` on the inputs that PyTorch tests its own on."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

import hmlgsn_fast as hf

from .test_accelerate import kernels_run_by

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.fixture(scope="module")
def module_infos():
    # Importing them freezes the flags of torch.backends, which other tests set.
    with getattr(torch.backends, "__allow_nonbracketed_mutation")():
        from torch.testing._internal.common_modules import module_db
    return {info.module_cls: info for info in module_db}


def tensors(value):
    if isinstance(value, PackedSequence):
        return [value.data]
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in tensors(part)]
    return [value]


def results(layer, call):
    """What the layer returns, and the gradients of its inputs and parameters."""
    inputs = [x.requires_grad_() for x in tensors([call.args, list(call.kwargs.values())])]
    returned = layer(*call.args, **call.kwargs)
    outputs, generator = tensors(returned), torch.Generator().manual_seed(0)
    grad_outs = [torch.randn(out.shape, dtype=out.dtype, generator=generator) for out in outputs]
    leaves = [*inputs, *layer.parameters()]
    return returned, torch.autograd.grad(outputs, leaves, grad_outs)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_and_gradients_are_torchs(module_infos, dtype, training):
    torch.manual_seed(0)
    samples = [
        (kind, sample)
        for kind in (nn.GRU, nn.LSTM)
        for info in [module_infos[kind]]
        for sample in info.module_inputs_func(info, "cpu", dtype, True, training)
    ]
    assert len(samples) >= 48
    for kind, sample in samples:
        made, call = sample.constructor_input, sample.forward_input
        theirs, ours = (
            each(*made.args, **made.kwargs).to(dtype).train(training)
            for each in (kind, getattr(hf, kind.__name__))
        )
        ours.load_state_dict(theirs.state_dict())
        actual, expected = results(ours, call), results(theirs, call)
        with torch.no_grad():
            inferred = ours(*call.args, **call.kwargs)
        assert type(actual[0][0]) is type(inferred[0]) is type(expected[0][0])
        message = f"{theirs}: {{}}".format
        torch.testing.assert_close((inferred, *actual), (expected[0], *expected), msg=message)


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize(
    "kind",
    [nn.GRU, nn.LSTM, nn.GRUCell, nn.LSTMCell, nn.Conv1d, nn.ConvTranspose1d, nn.Conv2d, nn.Conv3d],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_torchs_layers_are_the_same_when_enabled(module_infos, kind, dtype):
    torch.manual_seed(0)
    info, served = module_infos[kind], 0
    for sample in info.module_inputs_func(info, "cpu", dtype, True, True):
        made, call = sample.constructor_input, sample.forward_input
        layer = kind(*made.args, **made.kwargs).to(dtype)
        expected = results(layer, call)
        with hf.enable():
            torch.testing.assert_close(results(layer, call), expected)
            served += len(kernels_run_by(lambda: layer(*call.args, **call.kwargs)))  # noqa: B023
    # Torch has no text CNN among its inputs.
    is_left = kind in (nn.Conv2d, nn.Conv3d) or ("Conv" in str(kind) and torch.__version__ < "2.13")
    assert served or is_left
