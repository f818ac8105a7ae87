"""ConvBank, against the reference and against the torch models that it replaces."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

import hmlgsn_fast as hf
from hmlgsn_fast import reference
from tests.ops.harness import assert_accurate, fill_padding, gain_for

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
paddings = pytest.mark.parametrize("padding", ["valid", "same"])
pools = pytest.mark.parametrize("pool", ["words", None])
backends = pytest.mark.parametrize("backend", ["auto", "reference"])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def one_at_a_time(convs, x, lengths, activation="relu", pool="words"):
    """Calls torch's layers on each sentence alone, cut to its length."""
    rows = []
    for sentence, length in zip(x, lengths, strict=True):
        per_width = []
        for conv in convs:
            words, width = sentence[:length], conv.kernel_size[0]
            if length == 0:
                values = x.new_zeros(1, conv.out_channels)
            else:
                if conv.padding in ("valid", (0,), (0, 0)):
                    words = functional.pad(words, (0, 0, 0, max(width - length, 0)))
                sums = conv(words[None])[..., 0] if conv.weight.dim() == 4 else conv(words.T)
                values = reference.ACTIVATIONS[activation](sums.T)
            spread = functional.pad(values, (0, 0, 0, len(sentence) - len(values)))
            per_width.append(values.max(0).values if pool else spread)
        rows.append(torch.cat(per_width, dim=-1))
    return torch.stack(rows)


def results(run, x, parameters):
    """The output, then the gradients of x and the parameters."""
    x = x.detach().requires_grad_()
    out = run(x)
    grad_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    return [out, *torch.autograd.grad(out, [x, *parameters], grad_out.to(out.dtype))]


def assert_like_torch(bank, convs, x, lengths):
    ends = [x.shape[1]] * len(x) if lengths is None else lengths
    parameters = list(nn.ModuleList(convs).parameters())
    options = bank.activation, bank.pool
    torch.testing.assert_close(
        results(lambda x: bank(x, lengths), x, parameters),
        results(lambda x: one_at_a_time(convs, x, ends, *options), x, parameters),
    )


def words_for(lengths, features, positions=None, dtype=torch.float32):
    """NaN in all padding."""
    x = torch.randn(len(lengths), positions or max(lengths), features, dtype=dtype)
    return fill_padding(x, torch.tensor(lengths))


@backends
@paddings
@pools
@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_values_and_gradients_are_those_of_conv1d(backend, padding, pool, activation):
    options = {"padding": padding, "activation": activation, "pool": pool, "backend": backend}
    bank = hf.ConvBank(7, 5, (4, 1, 2, 5), **options, dtype=torch.float64)
    for lengths, positions in [([9, 0, 1, 3, 4, 5], 11), ([2, 1], 2)]:
        x = words_for(lengths, 7, positions, torch.float64)
        assert_like_torch(bank, bank.convs, x, lengths)
        assert_like_torch(bank, bank.convs, torch.randn_like(x), None)


@paddings
@pools
@pytest.mark.parametrize(
    ("lengths", "features", "filters", "widths"),
    [
        ([1], 1, 1, (1,)),
        ([3, 17, 0, 8, 16], 33, 17, (2, 3, 4)),
        ([41, 40, 7], 300, 100, (3, 4, 5)),
        ([130], 5, 49, (8, 11)),
        ([6, 13], 64, 3, tuple(range(1, 11))),
    ],
)
def test_float32_is_as_accurate_as_the_reference(padding, pool, lengths, features, filters, widths):
    bank = hf.ConvBank(features, filters, widths, padding=padding, activation="tanh", pool=pool)
    plain = copy.deepcopy(bank)
    plain.backend = "reference"
    x = words_for(lengths, features)

    def run(layer, x):
        return results(lambda x: layer(x, lengths), x, layer.parameters())

    actual, rounded, exact = run(bank, x), run(plain, x), run(plain.double(), x.double())
    for values in zip(actual, exact, rounded, strict=True):
        assert_accurate(*values, gain=gain_for("cpu", x))


@paddings
@pools
def test_gradcheck(padding, pool):
    options = {"padding": padding, "activation": "tanh", "pool": pool, "dtype": torch.float64}
    bank, lengths = hf.ConvBank(2, 2, (2, 3), **options), [5, 0, 2]
    names = [name for name, _ in bank.named_parameters()]

    def run(x, *parameters):
        state = dict(zip(names, parameters, strict=True))
        return torch.func.functional_call(bank, state, (x, lengths))

    inputs = torch.randn(3, 5, 2, dtype=torch.float64, requires_grad=True), *bank.parameters()
    assert torch.autograd.gradcheck(run, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)


@backends
@pools
@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (0, 0, 3)])
def test_no_words_give_zeros(backend, pool, shape):
    bank = hf.ConvBank(3, 2, (2, 3), pool=pool, backend=backend)
    out, grad_x, *grads = results(bank, torch.zeros(shape), bank.parameters())
    assert out.shape == (*shape[: 1 if pool else 2], 4)
    assert grad_x.shape == shape
    assert not any(values.any() for values in (out, *grads))


@backends
def test_the_first_window_wins_a_tie_and_takes_the_whole_gradient(backend):
    bank = hf.ConvBank(3, 4, (2,), activation="identity", backend=backend)
    x = torch.ones(1, 40, 3, requires_grad=True)
    bank(x).sum().backward()
    torch.testing.assert_close(x.grad[0, :2], bank.convs[0].weight.sum(0).T)
    assert not x.grad[0, 2:].any()


@backends
@paddings
@pools
def test_nan_reaches_the_windows_that_hold_it(backend, padding, pool):
    bank = hf.ConvBank(3, 2, (2, 3), padding=padding, pool=pool, backend=backend)
    x, lengths = words_for([9, 6], 3), [9, 6]
    x[0, 4, 1] = torch.nan
    out = bank(x, lengths)
    torch.testing.assert_close(
        out, one_at_a_time(bank.convs, x, lengths, pool=pool), equal_nan=True
    )
    assert out[0].isnan().any()
    assert out[1].isfinite().all()


@pools
@pytest.mark.parametrize(
    ("make", "padding"),
    [
        (lambda: [nn.Conv2d(1, 4, (k, 6)) for k in (3, 4, 5)], "valid"),
        (lambda: [nn.Conv2d(1, 4, (k, 6), padding=(k // 2, 0)) for k in (1, 3)], "same"),
        (lambda: [nn.Conv1d(6, 2, 1, padding="same"), nn.Conv1d(6, 7, 2, bias=False)], "valid"),
        (lambda: [nn.Conv1d(6, 3, 5, padding=2), nn.Conv1d(6, 1, 4, padding="same")], "same"),
    ],
)
def test_convs_go_in_with_their_parameters_and_padding(pool, make, padding):
    convs = make()
    state = torch.get_rng_state()
    bank = hf.ConvBank.from_convs(convs, pool=pool)
    assert torch.equal(state, torch.get_rng_state())
    assert (list(bank.convs), bank.padding) == (convs, padding)
    assert_like_torch(bank, convs, words_for([8, 2, 0], 6), [8, 2, 0])


class Doubled(nn.Conv1d):
    def forward(self, words):
        return 2 * super().forward(words)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Conv1d(6, 4, 3, stride=2), "stride"),
        (lambda: nn.Conv1d(6, 4, 3, dilation=2), "dilation"),
        (lambda: nn.Conv1d(6, 4, 3, groups=2), "groups"),
        (lambda: nn.Conv1d(6, 4, 3, padding_mode="reflect"), "padding_mode"),
        (lambda: nn.Conv1d(6, 4, 3, padding=2), r"padding=\(2,\)"),
        (lambda: nn.Conv1d(6, 4, 4, padding=2), r"padding=\(2,\)"),
        (lambda: nn.Conv1d(6, 4, 3, padding=1), "'same' padding, but those before it"),
        (lambda: nn.Conv1d(5, 4, 3), r"takes 5 features, but convs\[0\] takes 6"),
        (lambda: nn.Conv2d(2, 4, (3, 6)), "in_channels=2"),
        (lambda: nn.Conv2d(1, 4, (1, 6), padding="same"), "pad only the words"),
        (lambda: nn.LazyConv1d(4, 3), "lazy"),
        (lambda: nn.Linear(6, 4), "not Linear"),
        (lambda: Doubled(6, 4, 3), "its own forward"),
    ],
)
def test_convs_that_compute_something_else_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=rf"convs\[1\].*{message}"):
        hf.ConvBank.from_convs([nn.Conv1d(6, 4, 3), make()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"widths": ()}, "no widths"),
        ({"widths": 3}, "must be a sequence"),
        ({"widths": (3, 0)}, "a width is 0"),
        ({"filters": 0}, "filters is 0"),
        ({"padding": 1}, "padding is 1"),
        ({"activation": "gelu"}, "activation is 'gelu'"),
        ({"pool": "max"}, "pool is 'max'"),
        ({"backend": "gpu"}, "backend is 'gpu'"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hf.ConvBank(6, **options)


def test_bad_inputs_are_refused():
    bank = hf.ConvBank(6, 2)
    with pytest.raises(ValueError, match="last dimension must be 6"):
        bank(torch.zeros(2, 6, 5))
    with pytest.raises(ValueError, match="only 5 positions"):
        bank(torch.zeros(1, 5, 6), [6])
    with pytest.raises(TypeError, match="float64"):
        bank(torch.zeros(1, 5, 6, dtype=torch.float64))


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("kim", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda conv: prune.l1_unstructured(conv, "weight", 0.5),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        nn.utils.parametrizations.weight_norm,
        lambda conv: conv.register_forward_hook(lambda _, __, out: -out),
    ],
)
def test_a_conv_with_hooks_is_called_on_every_step(kim, change):
    convs = [nn.Conv2d(1, 4, (k, 6)) if kim else nn.Conv1d(6, 4, k) for k in (2, 5)]
    bank = hf.ConvBank.from_convs(convs).double().eval()
    change(convs[1])
    for lengths in ([7, 0, 3], [4, 2]):
        assert_like_torch(bank, convs, words_for(lengths, 6).double(), lengths)
        with torch.no_grad():
            for parameter in bank.parameters():
                parameter.add_(0.1)


def test_a_conv_of_another_class_is_called():
    bank = hf.ConvBank(6, 4, (2, 3), pool=None)
    bank.convs[1] = Doubled(6, 4, 3)
    assert_like_torch(bank, bank.convs, words_for([5, 2], 6), [5, 2])


def test_a_layer_made_without_memory_is_reset_to_a_new_one():
    bank = nn.utils.skip_init(hf.ConvBank, 6, 4, dtype=torch.float64)
    torch.manual_seed(0)
    bank.reset_parameters()
    torch.manual_seed(0)
    new = hf.ConvBank(6, 4, dtype=torch.float64)
    torch.testing.assert_close(bank.state_dict(), new.state_dict())


@pytest.mark.parametrize(("padding", "pool"), [("valid", "words"), ("same", None)])
def test_compiled_and_exported_graphs_hold_at_other_lengths(padding, pool):
    bank = hf.ConvBank(6, 4, (2, 5), padding=padding, pool=pool)
    free = torch.export.Dim.DYNAMIC
    example = words_for([9, 4, 0], 6), torch.tensor([9, 4, 0])
    exported = torch.export.export(bank, example, dynamic_shapes=({0: free, 1: free}, {0: free}))
    compiled = torch.compile(bank, backend="aot_eager", fullgraph=True, dynamic=True)
    for lengths in ([12, 1], [3, 0, 2, 3]):
        x, ends = words_for(lengths, 6), torch.tensor(lengths)
        torch.testing.assert_close(exported.module()(x, ends), bank(x, ends))
        torch.testing.assert_close(
            *(results(lambda x: f(x, ends), x, bank.parameters()) for f in (compiled, bank))  # noqa: B023
        )
