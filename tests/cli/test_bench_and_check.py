"""`hmlgsn bench` and `hmlgsn check`, on right kernels and on wrong ones."""

import json
import math
import sys
from functools import partial
from unittest.mock import ANY

import pytest
import torch

import hmlgsn_fast as hf
from hmlgsn_fast.cli import bench, main
from hmlgsn_fast.diagnostics import check as checks
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH, Benchmark
from hmlgsn_fast.diagnostics.tasks import PRECISIONS, spread_lengths
from hmlgsn_fast.ops.backends import cpu
from tests.native import native_copy
from tests.nn.test_accelerate import kernels_run_by

SMALL = "--sentences 3 --words 6 --features 5 --rounds 2 --device cpu"


@pytest.fixture
def run(capsys, monkeypatch):
    """A command's exit status, output and messages. Each round of timing is one call."""
    monkeypatch.setattr(Benchmark.run, "__defaults__", (1, 0))

    def run(command, arguments):
        try:
            status = main([command, *arguments.split()])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def spoil(monkeypatch, name, change):
    """Applies `change` to the first result of one of the CPU kernels."""
    kernel = getattr(native := native_copy(monkeypatch), name)

    def wrong(*arguments, **options):
        first, *rest = kernel(*arguments, **options)
        is_group = isinstance(first, list)
        return [change(each) for each in first] if is_group else change(first), *rest

    setattr(native, name, wrong)


@pytest.mark.parametrize(
    ("arguments", "task"),
    [
        ("groupcnn --groups 3 --widths 5", "GroupCNN(5, groups=3, widths=(5,)) on 3 x 6 words"),
        ("GroupCNN --min-words 2 --dtype bfloat16", "GroupCNN(5) on 3 x 2 to 6 words"),
        ("ConvBank --widths 2,8 --min-words 1", "ConvBank(5, widths=(2, 8)) on 3 x 1 to 6 words"),
        ("ConvBank --widths 3,8 --pool none", "ConvBank(5, widths=(3, 8), pool=None) on 3 x 6"),
        ("BiGRU --min-words 2 --dtype float64", "BiGRU(5) on"),
        ("GRU --num-layers 2", "GRU(5, hidden_size=128, num_layers=2) on"),
        ("LSTM --hidden-size 4 --bidirectional --min-words 2", "hidden_size=4, bidirectional=True"),
        ("GRU --autocast", "GRU(5, hidden_size=128) on"),
        ("HMLGSN --autocast --min-words 2", "HMLGSN(5) on"),
        ("HMLGSN --min-words 2", "HMLGSN(5) on"),
        ("HMLGSN --cell lstm", "HMLGSN(5, cell='lstm') on"),
        ("HMLGSN --cell paper-gru", "HMLGSN(5, cell='paper-gru') on"),
    ],
)
def test_bench_times_each_layer_at_the_sizes_asked_for(run, arguments, task):
    status, out, err = run("bench", f"{arguments} {SMALL} --json")
    assert status == 0, err
    figures = json.loads(out)
    assert task in figures["task"]
    for name in ("forward", "with_backward"):
        ours, plain = (figures[name]["seconds"][candidate] for candidate in (OURS, TORCH))
        assert len(ours) == len(plain) == 2
        assert figures[name]["speedup"] == pytest.approx(sum(plain) / sum(ours))
    has_onnx = any(name.startswith(ONNX_RUNTIME) for name in figures["forward"]["seconds"])
    assert (has_onnx, err) == ("--dtype" not in arguments and "--autocast" not in arguments, "")


def test_bench_needs_no_onnx_runtime(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, out, _ = run("bench", f"GRU {SMALL}")
    assert (status, TORCH in out, ONNX_RUNTIME in out) == (0, True, False)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_bench_times_a_frozen_layer_and_gives_its_error(run, precision):
    status, out, err = run("bench", f"LSTM {SMALL} --precision {precision} --json")
    assert status == 0, err
    figures = json.loads(out)
    assert (figures["precision"], "with_backward" in figures) == (precision, False)
    assert (figures["error"] > 2e-6) == (precision != "float32")


def test_bench_runs_on_the_threads_asked_for_and_prints_a_table(run, monkeypatch):
    before, seen = torch.get_num_threads(), set()
    spoil(monkeypatch, "conv_backward", lambda grad: seen.add(torch.get_num_threads()) or grad)
    status, out, _ = run("bench", f"GroupCNN {SMALL} --threads 3")
    assert (status, seen, torch.get_num_threads()) == (0, {3}, before)
    assert "float32, cpu, 3 threads" in out
    assert [line.split(" | ")[0:3:2] for line in out.splitlines()[-3:]] == [
        ["| forward", TORCH],
        ["| forward", ANY],
        ["| with backward", TORCH],
    ]


def test_bench_gives_no_figure_for_a_wrong_kernel(run, monkeypatch):
    spoil(monkeypatch, "conv_backward", lambda grad: grad * 1.001)
    status, out, err = run("bench", f"GroupCNN {SMALL}")
    assert (status, out) == (1, "")
    assert "with backward" in err
    assert "relative error is 0.001" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("RNN", "invalid choice: 'RNN'"),
        ("GroupCNN --widths 3,x", "'x' is not a whole number"),
        ("GRU --filters 3", "GRU has no --filters; it takes --hidden-size"),
        ("GRU --words 4 --min-words 5", "--words is only 4"),
        ("GroupCNN --widths 3,4", "width 4 is even"),
        ("GRU --autocast --dtype float16", "lowers a float32 layer"),
        ("GRU --precision int8 --dtype float64", "freezes a float32 layer on a CPU"),
    ],
)
def test_bench_refuses_sizes_that_make_no_sense(run, arguments, message):
    status, out, err = run("bench", arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_lengths_reach_both_ends():
    assert sorted(spread_lengths(4, 2, 11)) == [2, 5, 8, 11]
    assert spread_lengths(1, 2, 11) == [11]


def test_check_passes_every_layer(run):
    status, out, err = run("check", "--backend cpu --json")
    report = json.loads(out)
    assert (status, report["passed"], err) == (0, True, ""), out
    assert {(each["layer"].split(",")[0], each["test"]) for each in report["checks"]} == {
        (layer, test)
        for layer in bench.LAYERS
        for test in ("float32", "float64", "bfloat16", "gradcheck")
    } | {
        (layer.split(",")[0], test)
        for layer in checks.TORCH_LAYERS
        for test in ("float32", "float64")
    }


@pytest.mark.parametrize("precision", PRECISIONS)
def test_check_passes_every_frozen_layer(run, precision):
    status, out, _ = run("check", f"--precision {precision}")
    assert (status, out.count(f"frozen {precision} ok")) == (
        0,
        len(checks.TASKS) + len(checks.TORCH_LAYERS) + 1,
    ), out


def test_check_fails_a_frozen_layer_that_is_less_precise_than_asked_for(run, monkeypatch):
    freeze = hf.freeze
    monkeypatch.setattr(checks, "TASKS", {"GRU": checks.TASKS["GRU"]})
    monkeypatch.setattr(hf, "freeze", lambda layer, precision: freeze(layer, precision="int8"))
    status, out, _ = run("check", "--precision int16")
    assert (status, "frozen int16 FAILED" in out) == (1, True)


def test_check_reaches_the_kernels_through_each_of_torchs_layers(run, monkeypatch):
    monkeypatch.setattr(checks, "TASKS", {})
    for name in checks.TORCH_LAYERS:
        assert kernels_run_by(partial(checks._enabled, name, torch.float32), grad=True), name
    spoil(monkeypatch, "rnn_backward", lambda values: values * 1.01)
    status, out, _ = run("check", "--backend cpu")
    assert (status, out.count("float32 FAILED")) == (1, 4), out


@pytest.mark.parametrize(
    ("kernel", "change", "message"),
    [
        ("conv_forward", lambda out: out + 0.001, "the output in"),
        ("conv_forward", lambda out: out * math.nan, "relative error is nan"),
        ("conv_backward", lambda grad: grad * 1.01, "float32: a gradient differs"),
        ("conv_backward", lambda grad: grad * 1.01, "differ from finite differences"),
        ("conv_backward", lambda grad: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_check_exits_with_1_on_a_wrong_kernel(run, monkeypatch, kernel, change, message):
    monkeypatch.setattr(checks, "TASKS", {"GroupCNN": checks.TASKS["GroupCNN"]})
    monkeypatch.setattr(checks, "TORCH_LAYERS", {})
    spoil(monkeypatch, kernel, change)
    status, out, _ = run("check", "--backend cpu")
    assert status == 1
    assert "float32 FAILED, float64 FAILED" in out
    assert message in out


@pytest.mark.parametrize(
    ("layer", "kernel"),
    [
        *((name, "rnn_backward") for name in ("BiGRU", "GRU", "LSTM", "HMLGSN, paper-gru")),
        ("HMLGSN, from ids", "conv_forward"),
    ],
)
def test_check_reaches_the_other_kernels(run, monkeypatch, layer, kernel):
    monkeypatch.setattr(checks, "TASKS", {layer: checks.TASKS[layer]})
    monkeypatch.setattr(checks, "TORCH_LAYERS", {})
    spoil(monkeypatch, kernel, lambda values: values * 1.01)
    status, out, _ = run("check", "--backend cpu")
    assert status == 1
    assert "float32 FAILED, float64 FAILED" in out
    assert "relative error" in out


def test_check_does_not_pass_where_it_can_check_nothing(run, monkeypatch):
    monkeypatch.setattr(cpu, "unavailable", lambda _: "it is not built")
    status, _, err = run("check", "--backend cpu")
    assert status == 2
    assert "no backend to check (cpu: it is not built)" in err
