"""The fast path for float32 inference gives the general path's bits, and its errors."""

from unittest import mock

import pytest
import torch

from hmlgsn_fast.ops import fast_path
from hmlgsn_fast.ops.backends import cpu
from tests.nn.test_hmlgsn import make_network

from .harness import assert_same_bits, make_case, misaligned


def time_major(x):
    return x.transpose(0, 1).contiguous().transpose(0, 1)


@pytest.fixture(params=["layer", "encoder", "one-way encoder", "lstm encoder"])
def run(request, target):
    if target.backend != "cpu":
        pytest.skip("only the CPU has a fast path")
    cell = "lstm" if "lstm" in request.param else "gru"
    net = make_network(bidirectional="one-way" not in request.param, cell=cell)
    return net.cnn if request.param == "layer" else net.encode


@pytest.mark.skipif(
    torch.__version__ < "2.13" and not fast_path.IS_AVAILABLE, reason="this torch has no fast path"
)
@pytest.mark.parametrize("layout", [torch.clone, misaligned, time_major])
@pytest.mark.parametrize("lengths", [(5, 0, 1, 7), (30, 2, 41), (0, 0)])
def test_it_is_taken_and_gives_the_same_bits(run, layout, lengths):
    case = make_case(lengths, positions=41)
    for x, ends in [(layout(case.x), case.lengths), (case.x.nan_to_num(), None)]:
        expected = run(x, ends)
        assert expected.requires_grad
        with torch.no_grad(), mock.patch.object(cpu, "conv_max_forward", None):
            assert_same_bits([run(x, ends)], [expected])


@pytest.mark.parametrize(
    ("shape", "lengths", "message"),
    [
        ((2, 4, 6), [5, 1], "only 4 positions"),
        ((2, 4, 6), [-1, 1], "negative"),
        ((2, 4, 6), [1], "2 sentences"),
        ((2, 4, 6), 1, "2 sentences"),
        ((2, 4, 6), [[1], [1]], "2 sentences"),
        ((2, 4, 7), [1, 1], "must be 6"),
        ((2, 6), [1, 1], "sentences, positions, features"),
    ],
)
def test_bad_input_gets_the_long_ways_error(run, shape, lengths, message):
    with torch.no_grad(), pytest.raises(ValueError, match=message):
        run(torch.ones(shape), torch.tensor(lengths))
