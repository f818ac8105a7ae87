"""Shapes aimed at the CUDA kernels' seams. Run with `--targets=cuda` or by test_emulated.py."""

import pytest
import torch

from .exact import PRECISIONS, example, ragged

SHAPES = {
    "paper": {"lengths": ragged(8, 30), "features": 300},
    "sentence_cut_by_tiles_and_spans": {"lengths": [700, 3], "features": 8},
    "many_sentences_in_a_tile": {"lengths": ragged(400, 2), "features": 4},
    "long_runs_of_empty_sentences": {"lengths": [2, *[0] * 300, 1, 3, *[0] * 70], "features": 5},
    "all_padding": {"lengths": [0, 0], "padded": 9, "features": 3, "groups": 3},
    "lengths_to_clamp": {"lengths": [-4, 2**40, 5], "padded": 9, "features": 3, "groups": 3},
    "odd_sizes": {"lengths": [9, 70], "features": 67, "groups": 19, "widths": (5, 1)},
    "eight_widths": {
        "lengths": [20, 4],
        "features": 6,
        "groups": 4,
        "widths": (3, 9, 1, 7, 3, 11, 5, 1),
    },
    "halo_wider_than_a_tile": {
        "lengths": [2, 150, 11],
        "features": 2,
        "groups": 2,
        "widths": (3, 141),
    },
}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("shape", SHAPES)
def test_results_are_exact(target, shape, precision):
    example(precision, **SHAPES[shape], device=target.device).check()


@pytest.mark.parametrize("precision", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("offset", [0, 1, 2, 4])
def test_rows_of_every_alignment(target, precision, offset):
    case = example(precision, [5, 12], features=35, device=target.device)
    wider = case.x.new_full((2, 12, 40), torch.nan)
    case.x = wider[:, :, offset : offset + 35].copy_(case.x)
    case.check()


@pytest.mark.parametrize("precision", ["float16", "tf32", "float64"])
def test_transposed_inputs(target, precision):
    def reversed_strides(tensor):
        return tensor.permute(2, 1, 0).contiguous().permute(2, 1, 0)

    case = example(precision, [5, 12, 7], features=35, device=target.device)
    case.x, case.grad_out = reversed_strides(case.x), reversed_strides(case.grad_out)
    case.weights = [reversed_strides(weight) for weight in case.weights]
    case.check()


def test_more_than_65535_sentences(target):
    lengths = torch.zeros(70_000, dtype=torch.int64)
    lengths[::997], lengths[-1] = 1, 2
    example("float16", lengths, features=1, groups=1, widths=(3,), device=target.device).check()


@pytest.mark.parametrize("precision", ["bfloat16", "float32"])
@pytest.mark.parametrize("poisoned", ["x", "weight"])
def test_nan_reaches_only_the_gradients_that_it_is_a_term_of(target, precision, poisoned):
    case = example(precision, [9, 9], features=3, groups=2, widths=(7,), device=target.device)
    if poisoned == "x":
        case.x[1, 0, 2] = torch.nan
    else:
        case.weights[0][1, 2, 6] = torch.nan
    for got, expected in zip(case.run(), case.expected(), strict=True):
        torch.testing.assert_close(got.cpu(), expected, rtol=0, atol=0, equal_nan=True)


def test_nan_in_one_sentences_gradient_changes_no_bit_of_another(target):
    case = example("tf32", [9, 9], features=3, device=target.device)
    case.weights = [weight / 3 for weight in case.weights]
    clean = case.run()[2]
    case.grad_out[0, 0, 0] = torch.nan
    assert torch.equal(case.run()[2][1], clean[1])


@pytest.mark.parametrize("factor", ["word", "weight"])
def test_tf32_rounds_to_nearest(target, factor):
    case = example("tf32", [1], features=1, groups=1, widths=(1,), device=target.device)
    case.x.fill_(1), case.weights[0].fill_(1), case.biases[0].zero_()
    (case.x if factor == "word" else case.weights[0]).fill_(1 + 2**-10 - 2**-20)
    assert case.forward()[0].item() == 1 + 2**-10
