"""The direct convolution and the linear layer, frozen and under `enable`, against float64."""

import copy
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import hmlgsn_fast as hf
from hmlgsn_fast.ops.conv1d import packed
from tests.nn.test_accelerate import kernels_run_by

from .harness import LAYOUTS, assert_accurate, assert_same_bits

pytestmark = [
    pytest.mark.usefixtures("cpu_target"),
    pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel"),
]
ERRORS = {"float32": 1e-6, "int16": 4e-4, "int8": 1e-2}
precisions = pytest.mark.parametrize("precision", ERRORS)
needs_the_stable_interface = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="needs torch 2.13"
)
KERNEL = ["hmlgsn::conv1d_forward"]


@pytest.fixture(autouse=True)
def _seeded_and_in_integers_at_any_size(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(packed, "gains_from_integers", lambda *_: True)


def channels_last(x):
    return x.mT.contiguous().mT


@st.composite
def convolutions(draw):
    """A layer, and an input for it."""
    random = draw(st.randoms(use_true_random=False))
    pick = random.choice
    groups, width = pick([1, 1, 1, 1, 2, 3, 19]), pick([1, 1, 2, 3, 3, 4, 7, 16, 21])
    sizes = [1, 2, 5, 16, 21] + [48, 67, 150] * (groups == 1)
    channels, filters = (
        groups * pick(sizes + [601] * (groups == 1 and width < 4)),
        groups * pick(sizes),
    )
    stride, dilation = pick([1, 1, 1, 2, 3, 4, 5, 8, 24]), pick([1, 1, 1, 2, 3, 30])
    span = (width - 1) * dilation + 1
    options = {
        "stride": stride,
        "dilation": dilation,
        "groups": groups,
        "bias": pick([True, False]),
    }
    steps = pick([1, 2, 5, 12, 16, 17, 40, 49, 130, 900 // stride])
    if random.random() < 0.3:
        padding, extra = random.randrange((span + 1) // 2), random.randrange(stride)
        layer = nn.ConvTranspose1d(
            channels, filters, width, padding=padding, output_padding=extra, **options
        )
        positions = min(steps, 900 // stride)
    else:
        padding = pick([0, 0, 1, span // 2, span + 3, *["same"] * (stride == 1)])
        layer = nn.Conv1d(channels, filters, width, padding=padding, **options)
        positions = max(
            steps * stride + span - 1 - 2 * (span // 2 if padding == "same" else padding), 1
        )
    batch = pick([1, 1, 2, 9] if steps < 100 else [1, 2])
    return layer, pick([torch.clone] * 4 + [channels_last, *LAYOUTS])(
        torch.randn(batch, channels, positions)
    )


@torch.no_grad()
def exactly(layer, x):
    return copy.deepcopy(layer).double()(x.double())


def assert_near(actual, exact, precision):
    assert actual.shape == exact.shape
    assert actual.is_contiguous()
    # The norm of a few values may be small by chance.
    allowed = ERRORS[precision] * (exact.norm() + 3 * exact.abs().max().clamp(min=1))
    assert (actual - exact).norm() <= allowed


@precisions
def test_frozen_convolutions_of_random_shapes(precision):
    @settings(max_examples=100)
    @given(convolutions())
    def check(case):
        layer, x = case
        frozen = hf.freeze(layer, precision)
        assert_near(frozen(x), exactly(layer, x), precision)
        assert "plain" not in vars(frozen.weight.packed)  # so it was the kernel that ran
        assert_near(frozen.weight.clone(), layer.weight.detach(), precision)

    check()


@needs_the_stable_interface
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_enabled_convolutions_of_random_shapes(dtype):
    @settings(max_examples=100)
    @given(convolutions(), st.sampled_from([torch.clone, torch.clone, *LAYOUTS]))
    @torch.no_grad()
    def check(case, layout):
        layer, x = case[0].to(dtype), case[1].to(dtype)
        layer.weight.data = layout(layer.weight.data)
        exact, rounded = exactly(layer, x), layer(x)
        with hf.enable():
            actual = layer(x)
        assert_accurate(actual, exact, rounded)
        assert actual.is_contiguous() == rounded.is_contiguous()

    check()


@precisions
def test_linear_layers_of_random_shapes(precision):
    @settings(max_examples=40)
    @given(
        features=st.sampled_from([1, 7, 64, 301, 1500]),
        outputs=st.sampled_from([1, 3, 5, 48, 131]),
        rows=st.lists(st.sampled_from([1, 1, 2, 3, 13]), max_size=4),
        bias=st.booleans(),
        layout=st.sampled_from([torch.clone, *LAYOUTS]),
    )
    def check(features, outputs, rows, bias, layout):
        layer, x = (
            nn.Linear(features, outputs, bias),
            layout(torch.randn(*rows[:3], *[2] * len(rows[3:]), features)),
        )
        frozen = hf.freeze(layer, precision)
        assert_near(frozen(x), exactly(layer, x), precision)
        assert "plain" not in vars(frozen.weight.packed)

    check()


def followers(pick, filters, can_pool):
    norm = nn.BatchNorm1d(filters, affine=pick([True, False]))
    slopes = nn.PReLU(pick([1, filters]))
    for values in (*norm.parameters(), norm.running_mean, slopes.weight):
        values.data.normal_()
    norm.running_var.uniform_(0.5, 2)
    rectifiers = [nn.ReLU(), nn.ReLU(True), nn.LeakyReLU(-0.3), nn.ELU(0.7), slopes, None]
    pools = [nn.MaxPool1d(size) for size in (2, 3, 5, 16) if can_pool >= size]
    chosen = [pick([norm, None]), pick(rectifiers), nn.Dropout(), pick([*pools, None])]
    return [module for module in chosen if module is not None]


@pytest.mark.parametrize("precision", ["float32", "int16"])
def test_a_sequential_gives_what_follows_a_layer_to_its_kernel(precision):
    @settings(max_examples=80)
    @given(convolutions(), st.randoms(use_true_random=False))
    def check(case, random):
        layer, x = case
        if random.random() < 0.15:
            layer, x = nn.Linear(x.shape[1], 21), x[0].T
        shape = exactly(layer, x).shape
        can_pool = shape[-1] if type(layer) is nn.Conv1d else 0
        model = nn.Sequential(layer, *followers(random.choice, shape[1], can_pool)).eval()
        frozen = hf.freeze(model, precision)
        for module in frozen:
            module._call_impl = None  # so that none can be called
        assert_near(frozen(x), exactly(model, x), precision)

    check()


@pytest.mark.parametrize("follower", [nn.ReLU(), nn.LeakyReLU(), nn.ELU(), nn.MaxPool1d(2)])
def test_nan_and_infinity_pass_through_what_follows(follower):
    model, x = nn.Sequential(nn.Conv1d(1, 20, 1), follower), torch.randn(1, 1, 70)
    x[0, 0, :12:2] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -1e30, 0])
    x[0, 0, 13] = torch.nan
    torch.testing.assert_close(hf.freeze(model)(x), model(x), equal_nan=True)


@pytest.mark.parametrize("layout", [torch.clone, *LAYOUTS])
def test_elu(layout, threads):
    x = layout(
        torch.cat([torch.randn(3, 50_001), torch.randn(3, 9) * 1e-20, torch.randn(3, 9) * 200], 1)
    )
    # Other layouts are left to torch, and an old one loses small values.
    expected = torch.where(x < 0, x.expm1() / 2, x) if x.is_contiguous() else functional.elu(x, 0.5)
    torch.testing.assert_close(hf.freeze(nn.ELU(0.5))(x), expected, rtol=1e-6, atol=0)


IMAGES = {
    "a text CNN's": lambda: (nn.Conv2d(1, 20, (3, 33), padding=(2, 0)), (5, 1, 19, 33)),
    "of width 1": lambda: (nn.Conv2d(1, 20, (1, 33)), (1, 1, 2, 33)),
    "over bands": lambda: (nn.Conv2d(1, 20, (40, 5), (1, 2), (0, 1)), (2, 1, 40, 70)),
    "1 x 1": lambda: (nn.Conv2d(35, 20, 1), (2, 35, 6, 7)),
    "a row": lambda: (nn.Conv2d(35, 20, (1, 4), padding="same", dilation=(1, 2)), (2, 35, 1, 70)),
    "a column": lambda: (nn.Conv2d(6, 6, (5, 1), (3, 1), (2, 0), groups=6), (2, 6, 70, 1)),
}


@precisions
@pytest.mark.parametrize("name", IMAGES)
def test_a_conv2d_that_is_really_one_along_time(name, precision):
    layer, shape = IMAGES[name]()
    frozen, x = hf.freeze(layer, precision), torch.randn(shape)
    assert_near(frozen(x), exactly(layer, x), precision)
    assert kernels_run_by(lambda: frozen(x)) == KERNEL
    assert_near(frozen.weight.clone(), layer.weight.detach(), precision)


LARGE = {
    "long": lambda: (nn.Conv1d(40, 50, 3, dilation=4, padding=4), (1, 40, 3000)),
    "many filters": lambda: (nn.Conv1d(100, 300, 3), (1, 100, 70)),
    "short samples": lambda: (nn.Conv1d(50, 64, 3), (70, 50, 21)),
    "few positions": lambda: (nn.Conv1d(300, 400, 3), (1, 300, 6)),
    "transposed": lambda: (nn.ConvTranspose1d(70, 40, 10, 5, 3), (2, 70, 400)),
    "depthwise": lambda: (nn.Conv1d(100, 200, 5, groups=100), (1, 100, 2500)),
    "linear": lambda: (nn.Linear(600, 70), (700, 600)),
    "linear, one row": lambda: (nn.Linear(1100, 900), (1100,)),
}


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("threads", [3, 16], indirect=True)
def test_on_threads(name, precision, threads):
    layer, shape = LARGE[name]()
    frozen, x = hf.freeze(layer, precision), torch.randn(shape)
    together = frozen(x)
    assert_same_bits([frozen(x), pickle.loads(pickle.dumps(frozen))(x)], [together] * 2)
    assert_near(together, exactly(layer, x), precision)
    torch.set_num_threads(1)
    torch.testing.assert_close(frozen(x), together, rtol=0, atol=2e-6)


WINDOWS = {
    "plain": lambda: nn.Conv1d(33, 40, 3),
    "strided and dilated": lambda: nn.Conv1d(33, 40, 3, stride=2, dilation=3, padding=2),
    "transposed": lambda: nn.ConvTranspose1d(33, 40, 5, 3, 1),
    "depthwise": lambda: nn.Conv1d(33, 33, 4, groups=33),
}


@precisions
@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize("shape", [(1, 33, 9), (6, 33, 20), (1, 33, 120)])
@pytest.mark.parametrize("value", [1e6, 1e30, torch.inf, torch.nan])
def test_a_result_depends_on_its_own_window_alone(name, precision, shape, value):
    layer, x = WINDOWS[name](), torch.randn(shape)
    frozen, changed, marked = hf.freeze(layer, precision), x.clone(), x.clone()
    changed[0, :, 4], marked[0, :, 4] = x[0, :, 4], torch.nan
    changed[0, 7, 4] = value
    is_reached = exactly(layer, marked).isnan()
    actual, exact = frozen(changed), exactly(layer, changed)
    assert 0 < is_reached.sum() < is_reached.numel()
    assert torch.equal(actual[~is_reached], frozen(x)[~is_reached])
    if precision != "int8":  # which may have rounded a weight to zero
        assert torch.equal(actual.isnan(), exact.isnan())
        assert torch.equal(actual.isposinf(), exact.isposinf())
    if value < torch.inf:
        assert_near(actual.double(), exact, precision)


@pytest.mark.parametrize("make", [lambda: nn.Linear(5000, 20), lambda: nn.Conv1d(5000, 20, 2)])
@pytest.mark.parametrize("size", [1e-30, 1.0, 1e15])
def test_no_sum_overflows_where_input_and_weights_line_up(make, size):
    layer = make()
    layer.weight.data.fill_(1 / size / 5000)
    x = torch.full((40, 5000) if isinstance(layer, nn.Linear) else (5000, 40), size)
    assert_near(hf.freeze(layer, "int16")(x), exactly(layer, x), "int16")


@pytest.mark.parametrize("kind", ["linear", "conv", "LSTM", "GRUCell"])
def test_int16_holds_when_features_have_their_own_units(kind):
    """The weights undo each feature's scale, as they do once a scaler has been folded into them."""
    layers = {
        "linear": nn.Linear(96, 64),
        "conv": nn.Conv1d(96, 64, 3),
        "LSTM": nn.LSTM(96, 128, bidirectional=True),
        "GRUCell": nn.GRUCell(96, 128),
    }
    layer, units = layers[kind], torch.logspace(-2, 3, 96)
    for name, weight in layer.named_parameters():
        if name == "weight" or "weight_ih" in name:
            weight.data /= units.view(-1, *[1] * (weight.dim() - 2))
    x = torch.randn(50, 96) * units
    x, frozen = x.T if kind == "conv" else x, hf.freeze(layer, "int16")
    assert "int16" in repr(frozen)
    actual, exact = (out[0] if kind == "LSTM" else out for out in (frozen(x), exactly(layer, x)))
    assert (actual - exact).norm() < 3e-4 * exact.norm()


@needs_the_stable_interface
@pytest.mark.parametrize("kind", ["Conv1d", "Conv1d, channels last", "Conv2d", "Conv2d, dense"])
@pytest.mark.parametrize("padding", [0, 2])
@pytest.mark.parametrize(
    "needs", [(True, True, True), (True, False, False), (False, True, False), (False, False, True)]
)
def test_the_gradients_under_a_max_over_positions(kind, padding, needs, threads):
    is_image = "2d" in kind
    layer = (
        nn.Conv2d(1, 37, (3, 70), padding=(padding, 0))
        if is_image
        else nn.Conv1d(70, 37, 3, padding=padding)
    )
    x = torch.randn(9, 1, 30, 70) if is_image else torch.randn(9, 70, 30)
    x = channels_last(x) if "last" in kind else x

    def gradients(dtype):
        own = copy.deepcopy(layer).to(dtype)
        leaves = [x.to(dtype, copy=True), own.weight, own.bias]
        wanted = [
            leaf
            for leaf, need in zip(leaves, needs, strict=True)
            if leaf.requires_grad_(need).requires_grad
        ]
        out = own(leaves[0])
        return torch.autograd.grad((out if "dense" in kind else out.amax(2)).sin().sum(), wanted)

    exact, rounded = gradients(torch.float64), gradients(torch.float32)
    with hf.enable():
        actual = gradients(torch.float32)
        assert "hmlgsn::conv1d_backward" in kernels_run_by(
            lambda: gradients(torch.float32), grad=True
        )
        torch.testing.assert_close(gradients(torch.float64), exact, rtol=1e-11, atol=1e-11)
    for values in zip(actual, exact, rounded, strict=True):
        assert_accurate(*values)
        assert values[0].stride() == values[2].stride()


@needs_the_stable_interface
def test_infinity_times_a_gradient_of_zero_is_nan_as_in_torch():
    x, weight = torch.randn(9, 70, 30), torch.randn(37, 70, 3, requires_grad=True)
    x[0, 0, 0], grad_out = torch.inf, torch.zeros(9, 37, 28)
    with hf.enable():
        [grad] = torch.autograd.grad(functional.conv1d(x, weight), weight, grad_out)
    assert grad[:, 0, 0].isnan().all()
