"""What only a GPU can show of the CUDA and Triton kernels."""

from functools import cache

import pytest
import torch

from hmlgsn_fast import multi_width_conv_max

from ..cuda.exact import PRECISIONS
from .cases import Case, assert_exact

DTYPES = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
SHAPES = {
    "paper": {},
    "odd": {"batch": 3, "words": 70, "dim": 13, "groups": 19, "widths": (9, 1, 21)},
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", SHAPES)
def test_small_problem(gpu, backend, shape, dtype):
    """compute-sanitizer runs this and the next on the Triton kernels."""
    case = Case.draw(**SHAPES[shape])
    assert_exact(case.to(gpu, dtype).run(backend), case.expected())


@pytest.mark.parametrize("shape", SHAPES)
def test_small_problem_in_tf32(gpu, backend, shape):
    case = Case.draw(**SHAPES[shape])
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert_exact(case.to(gpu, torch.float32).run(backend), case.expected())


@cache
def large_problem(device):
    """About 150,000 words: over two full tiles for every warp of an H100."""
    case = Case.draw(batch=2400 if device.type == "cuda" else 4, words=128)
    with torch.backends.cudnn.flags(enabled=False):  # Its transforms would not be exact.
        return case, [result.cpu() for result in case.to(device, torch.float64).run("reference")]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_large_problem(gpu, backend, precision):
    case, expected = large_problem(gpu)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=precision == "tf32"):
        assert_exact(case.to(gpu, PRECISIONS[precision]).run(backend), expected)


def test_tf32_is_used_only_where_allowed(gpu, backend):
    case = Case.draw()
    case = case.but(x=case.x * (1 + 2**-14))  # TF32 has too few bits to see this factor.
    expected = case.expected()[0]

    def error():
        return (case.to(gpu, torch.float32).run(backend)[0].cpu() - expected).norm()

    lost = 2**-14 * expected.norm()
    assert error() < lost / 8
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert error() > lost / 2 or gpu.type == "cpu"


def test_side_stream(gpu, backend):
    case = Case.draw()
    source = case.to(gpu, torch.bfloat16)
    late = source.but(x=torch.zeros_like(source.x), grad_out=torch.zeros_like(source.grad_out))
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        late.run(backend)  # Compiling and allocating would outlast the delay.
        torch.cuda._sleep(400_000_000)  # A kernel on any other stream now runs before the copies.
        late.x.copy_(source.x)
        late.grad_out.copy_(source.grad_out)
        results = late.run(backend)
    side.synchronize()
    assert_exact(results, case.expected())


@pytest.mark.parametrize("batch", [9, 4000])
def test_graph_replay_sees_new_words_lengths_and_weights(gpu, backend, capture, batch):
    static = Case.draw(batch, dim=24).to(gpu, torch.bfloat16)
    replay = capture(lambda: static.run(backend))
    for seed in (1, 2):
        case = Case.draw(batch, dim=24, seed=seed)
        for target, source in zip(static.tensors(), case.tensors(), strict=True):
            target.copy_(source)
        assert_exact(replay(), case.expected())


def test_nothing_waits_for_the_gpu(gpu, backend, forbid_synchronising):
    case = Case.draw().to(gpu, torch.bfloat16)
    case.run(backend)
    forbid_synchronising()
    case.run(backend)


def test_lengths_on_the_gpu_are_clamped(gpu, backend):
    case = Case.draw(batch=3).but(lengths=torch.tensor([0, 0, 23]))
    wild = torch.tensor([-1, -(2**40), 2**40]) if gpu.type == "cuda" else case.lengths
    assert_exact(case.but(lengths=wild).to(gpu, torch.float32).run(backend), case.expected())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_batch_over_65535(gpu, backend, dtype):
    case = Case.draw(batch=70_001, words=3, dim=8)
    assert_exact(case.to(gpu, dtype).run(backend), case.expected())


@pytest.mark.parametrize(("dim", "groups"), [(300, 16), (8, 128)], ids=["input", "output"])
def test_offsets_over_2_to_the_31(gpu, backend, dim, groups):
    """Only the last sentences have a gradient, so they alone decide every result."""
    if gpu.type == "cuda" and torch.cuda.mem_get_info()[1] < 70 * 2**30:
        pytest.skip("needs a GPU with 70 GiB")
    tail = Case.draw(words=32, dim=dim, groups=groups, widths=(3, 1))
    head = (2**31 if gpu.type == "cuda" else 2**16) // (32 * max(dim, groups)) + 1
    small = tail.to(gpu, torch.bfloat16)

    def after(fill, tensor):
        whole = tensor.new_full((head + len(tensor), *tensor.shape[1:]), fill)
        whole[head:] = tensor
        return whole

    large = small.but(
        x=after(1, small.x), lengths=after(32, small.lengths), grad_out=after(0, small.grad_out)
    )
    out, grad_x, *rest = large.run(backend)
    assert_exact([out[head:], grad_x[head:], *rest], tail.expected())
    assert not grad_x[:head].any()
    assert torch.equal(out[0], out[head - 1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_every_run_gives_the_same_bits(gpu, backend, dtype):
    """On values that do round, and enough of them to fill the GPU, so a race has room to show."""
    batch, runs = (4096, 200) if gpu.type == "cuda" else (8, 2)
    case = Case.draw(batch)
    case = case.but(x=case.x / 17, grad_out=case.grad_out / 3).to(gpu, dtype)
    first = case.run(backend, "tanh")
    for _ in range(runs):
        assert all(map(torch.equal, case.run(backend, "tanh"), first))


def test_a_device_that_is_not_the_current_one(gpu, backend):
    if gpu.type == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    case = Case.draw()
    other = torch.device("cuda:1") if gpu.type == "cuda" else gpu
    assert_exact(case.to(other, torch.bfloat16).run(backend), case.expected())
    assert gpu.type == "cpu" or torch.cuda.current_device() == 0


def test_opcheck_and_the_whole_jacobian(gpu, backend):
    """The shared suite spares Triton these."""
    case = Case.draw(batch=2, words=4, dim=6, groups=3).to(gpu, torch.float64)
    generator = torch.Generator().manual_seed(0)
    x, *weights = inputs = [
        (torch.randn(tensor.shape, generator=generator) / 4).to(tensor).requires_grad_()
        for tensor in (case.x, *case.weights)
    ]
    assert torch.autograd.gradcheck(
        lambda x, *weights: multi_width_conv_max(x, weights, None, case.lengths, backend=backend),
        inputs,
    )
    arguments = (x, weights, case.biases, case.lengths, "tanh", "widths", "same", backend)
    torch.library.opcheck(torch.ops.hmlgsn.conv.default, arguments)
