"""What only the emulated GPU can show: launches, work, traffic. Run by test_emulated.py."""

import mmap

import pytest
import torch

from hmlgsn_fast.ops.backends import cuda, self_check
from hmlgsn_fast.ops.conv.call import Call, Filters, Options

from .emulation import SM_80, SM_89, SM_90, emulated_gpu
from .exact import example, ragged
from .traffic import network_counts

# For 64 words of the paper's shape: 4 x 2 tiles, 15 taps, and 300 features as 20 steps of 16.
PRODUCTS_PER_TILE = 4 * 2 * 15 * 20
PANEL_BYTES = 15 * 16 * 320 * 2


@pytest.mark.parametrize("shared_bytes", [SM_89, SM_80, SM_90])
def test_paper_shape_over_two_rounds_of_tiles_has_no_bank_conflict(shared_bytes):
    with emulated_gpu(processors=1, shared_bytes=shared_bytes) as gpu:
        example("bfloat16", ragged(40, 30), features=300).check()
    assert gpu.products > 8 * PRODUCTS_PER_TILE
    assert gpu.bank_conflicts == 0


def test_as_many_processors_as_an_h100():
    with emulated_gpu(processors=132, shared_bytes=SM_90):
        example("float16", ragged(128, 36), features=8).check()


def test_a_limit_plans_for_fewer_processors():
    case = example("bfloat16", [8] * 16, features=300)
    for limit, blocks in ((0, 8), (2, 2)):
        with emulated_gpu(processors=132, shared_bytes=SM_90) as gpu, cuda.limited_to(limit):
            case.forward()
        assert gpu.copied_bytes == 128 * 600 + blocks * PANEL_BYTES


def test_the_self_check_passes_with_one_processors_warps_on_their_third_tile(monkeypatch):
    assert sum(self_check._LENGTHS) > 2 * 8 * 64
    monkeypatch.setattr(self_check, "_TYPES", [torch.bfloat16])  # FMA is slow to emulate
    monkeypatch.setattr(self_check, "_FEATURES", 36)
    with emulated_gpu() as gpu:
        launches = gpu.launches
        assert self_check.mismatch(cuda, torch.device("cpu")) is None
    assert gpu.launches == launches + 2 * 7


@pytest.mark.parametrize(
    ("copies", "backward", "launches", "size"),
    [
        ("cuda", False, (2, 3), 3.5),
        ("cuda", True, (5, 6), 6.1),
        ("reference", False, (2, 22), 6.8),
        ("reference", True, (5, 34), 17.4),
    ],
)
def test_encode_adds_the_documented_launches_and_bytes_to_cudnns(copies, backward, launches, size):
    layer, around = network_counts(copies, backward=backward).values()
    assert (layer[0], around[0]) == launches
    assert round(around[1], 1) == size


def test_every_thread_order_gives_the_same_bits():
    case = example("float32", ragged(30, 30), features=9)
    case.x, case.grad_out = case.x / 3, case.grad_out / 7
    with emulated_gpu():
        first, *others = (case.run() for _ in range(3))  # seven launches each: orders rotate
    assert all(all(map(torch.equal, first, other)) for other in others)


def test_forward_reads_weights_and_real_words_once_and_works_on_nothing_else():
    with emulated_gpu(processors=1, shared_bytes=SM_90) as gpu:
        launches = gpu.launches
        example("bfloat16", [8] * 16, padded=500, features=300).forward()
    assert gpu.launches == launches + 2
    assert gpu.copied_bytes == 128 * 600 + PANEL_BYTES
    assert gpu.products == 2 * PRODUCTS_PER_TILE


@pytest.mark.parametrize(("need_x", "need_weights", "count"), [(True, False, 5), (False, True, 5)])
def test_unwanted_gradients_cost_no_launch(need_x, need_weights, count):
    case = example("float16", [5, 9], features=7)
    with emulated_gpu() as gpu:
        launches = gpu.launches
        _, _, grad_x, *grads = case.run(need_x, need_weights)
    assert gpu.launches == launches + count
    _, _, expected_x, *expected = case.expected()
    assert torch.equal(grad_x, expected_x) if need_x else grad_x is None
    assert len(grads) == 6 * need_weights
    assert all(map(torch.equal, grads, expected))


@pytest.mark.parametrize("launch", range(7))
def test_each_launch_is_checked(launch):
    with emulated_gpu(failing_launch=launch), pytest.raises(RuntimeError, match="launch a kernel"):
        example("float32", [3], features=2).run()


def test_inputs_at_offsets_over_2_to_the_31():
    def far_apart(tensor):
        pages = mmap.mmap(-1, 2**32 + 4096, flags=mmap.MAP_PRIVATE)  # mostly never touched
        storage = torch.frombuffer(pages, dtype=tensor.dtype)
        return storage.as_strided(tensor.shape, (2**30 + 8, *tensor.stride()[1:])).copy_(tensor)

    case = example("float16", [4, 2, 5], features=8, groups=3, widths=(3,))
    case.x, case.grad_out, case.weights[0] = map(far_apart, (case.x, case.grad_out, *case.weights))
    with emulated_gpu():
        case.check()


def call_of(x, weight):
    return Call(Filters([weight], [], Options("tanh")), x, None)


@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_follows_torchs_switch_for_convolutions(allowed):
    with emulated_gpu() as gpu, torch.backends.cudnn.flags(allow_tf32=allowed):
        cuda.conv_forward(call_of(torch.ones(1, 2, 3), torch.ones(1, 3, 1)))
    assert (gpu.products > 0) == allowed


def test_too_many_features_are_refused():
    x = torch.ones(1, 1, 1).expand(1, 1, 2**31)
    with emulated_gpu(), pytest.raises(ValueError, match="features is 2147483648"):
        cuda.conv_forward(call_of(x, x.transpose(1, 2)))
