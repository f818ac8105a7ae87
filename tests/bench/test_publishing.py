"""The benchmarks' figures, from a run to the docs. No test here looks at a real time."""

import itertools
import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from bench import __main__ as program
from bench import layers, limits, peers, report, results, serving, sweep, tables, text, threads
from bench.case import Case
from experiments.publishing import BLOCK, filled
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH, Candidate


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A copy of the pages to publish to."""
    (tmp_path / "docs").mkdir()
    for page in results.PAGES:
        shutil.copy(results.ROOT / page, tmp_path / page)
    monkeypatch.setattr(results, "ROOT", tmp_path)
    monkeypatch.setattr(results, "save", lambda *_: None)
    threads = torch.get_num_threads()
    yield tmp_path
    torch.set_num_threads(threads)


def assert_pages_show_the_data(root):
    blocks, marked = report.blocks(results.load(root)), set()
    for page in results.PAGES:
        text = (root / page).read_text(encoding="utf-8")
        assert filled(text, blocks) == text, f"{page} differs from {results.PUBLISHED}"
        marked |= {match[2] for match in BLOCK.finditer(text)}
    assert marked - {"bundled"} == blocks.keys()  # which tests/experiments checks


def timed(case, others, ours=1.0, errors=(), **facts):
    seconds = {name: [time] for name, time in {OURS: ours, **others}.items()}
    row = {"table": case.table, "row": case.row, "seconds": seconds, "errors": dict(errors)}
    return {**row, **case.facts, **facts}


def block(name, *rows):
    return report.blocks({"machine": "a", "rows": rows})[name].replace(tables.TIMES, "x")


@pytest.mark.skipif(not results.load(results.ROOT), reason="no figures are published")
def test_the_docs_show_the_committed_figures():
    assert_pages_show_the_data(results.ROOT)
    assert "quick" not in results.load(results.ROOT)["machine"]


def test_noise_that_slows_whole_rounds_favours_nobody():
    """The machine slows down in the middle of the second round."""
    row = {"seconds": {TORCH: [2, 2, 3, 2, 3], OURS: [1, 1.5, 1.5, 1, 1.5]}, "errors": {}}
    assert tables.speedup(row) == pytest.approx(2)


def test_publishing_merges_rows_of_one_machine_only(root):
    swept, cell = sweep.CASES[0], 'cell="lstm"'
    assert (
        program.main(
            ["sweep", "-k", r"GroupCNN\(4, groups=16.* 1 x 10 .*forward, 1", "--quick", "--publish"]
        )
        == 0
    )
    assert program.main(["-k", f"{cell}$", "--quick", "--publish"]) == 0
    assert [row["row"] for row in results.load(root)["rows"]] == [cell, swept.row]
    assert_pages_show_the_data(root)
    assert f"| {cell} |" in (root / "docs/performance.md").read_text(encoding="utf-8")
    assert (root / "docs/sweep.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="publish a whole run"):
        program.main(["sweep", "--publish"])


def test_a_new_row_replaces_the_old_and_a_row_that_is_gone_is_dropped():
    first, second, gone = sweep.CASES[:3]
    old = {"machine": "a", "rows": [timed(case, {TORCH: 2}) for case in (first, second, gone)]}
    new, order = [timed(first, {TORCH: 3})], [(case.table, case.row) for case in (first, second)]
    merged = results.merged(old, {"machine": "a", "rows": new}, order)
    assert list(map(tables.speedup, merged["rows"])) == [3, 2]
    assert results.merged(old, {"machine": "b", "rows": new}, order)["rows"] == new


def test_a_row_whose_candidates_disagree_fails_the_run_and_has_no_figure(root, monkeypatch):
    makers = {OURS: lambda _: Candidate(lambda: [1.0]), TORCH: lambda _: Candidate(lambda: [1.01])}
    case = Case(*program.ORDER[0], list, makers)
    monkeypatch.setattr(program, "ALL", [case])
    monkeypatch.setitem(program.SECTIONS, "layer", [case])
    assert program.main(["layer", "--quick", "--publish"]) == 1
    assert results.load(root)["rows"] == []


@pytest.mark.parametrize("best", peers.PEERS)
def test_any_peer_can_be_the_best_but_not_a_quantised_one(best):
    others = dict.fromkeys(peers.PEERS, 8) | {f"{best}, a form": 4, peers.TORCH_INT8: 0.5}
    row = timed(layers.LAYER_CASES[1], others, errors={peers.TORCH_INT8: 0.02})
    assert f"| 4 s ({best}) | **4.0x** (one round) |" in block("figures", row)
    assert "| 0.50x (2e-02) |" in block("figures", row)
    assert f"| 4.0x | {best} |" in block("speed", row)


def test_our_own_layer_is_not_called_a_peer():
    case = next(case for case in layers.ENCODER_CASES if case.table == layers.CELLS)
    figures = block("figures", timed(case, dict.fromkeys(case.makers, 1)))
    assert "compared with" in figures
    assert "peer" not in figures


def test_frozen_layers_are_over_the_best_peer_and_never_a_peer():
    ours = dict(zip(peers.FROZEN.values(), (0.5, 0.25, 0.1), strict=True))
    errors = dict(zip(ours, (1e-7, 1e-4, 4e-3), strict=True))
    row = timed(layers.FROZEN_CASES[0], {ONNX_RUNTIME: 3, TORCH: 2, **ours}, errors=errors)
    figures = block("figures", row)
    assert "| 4.0x (1e-07) | 8.0x (1e-04) | 20.0x (4e-03) |" in figures
    assert f"| 2 s ({TORCH}) | **2.0x** " in figures


def test_text_rates_count_each_candidates_own_sentences():
    others = {text.MODEL2VEC: 0.5, text.MINILM: 5}
    counts = {OURS: 2000, text.MODEL2VEC: 2000, text.MINILM: 100}
    row = timed(text.CASES[0], others, ours=2, sentences=counts)
    assert "| 1,000 | 4,000 (0.25x) | 20 (50.0x) |" in block("figures", row)
    assert "| 0.25x | model2vec |" in block("speed", row)


def test_every_model_and_precision_of_ours_takes_turns_in_one_row():
    loaders = map(text.LOADERS.get, text.CASES[0].makers)
    found = {load.args for load in loaders if getattr(load, "func", None) is text.load_ours}
    assert found == set(itertools.product(("en-small", "en-first"), ("int16", "float32")))


def test_with_two_threads_each_side_has_two(monkeypatch):
    import onnxruntime

    counts, session = [], onnxruntime.InferenceSession

    def counted(model, options, providers):
        counts.append(options.intra_op_num_threads)
        return session(model, options, providers)

    monkeypatch.setattr(onnxruntime, "InferenceSession", counted)
    for case in (threads.CASES[0], threads.CASES[-1]):
        benchmark = case.benchmark(case.makers)
        assert benchmark.compare()[0] == {}
        ours = (benchmark.candidates[name] for name in (OURS, peers.FROZEN["int16"]))
        counts += [candidate.threads for candidate in ours]
    assert counts == [2] * 7


@pytest.mark.parametrize(("rate", "is_far_below"), [(50, True), (95, False)])
def test_the_limit_is_the_fastest_product(rate, is_far_below):
    rates = dict.fromkeys(limits.PRODUCTS, 40) | {limits.MM: rate, limits.TILE: 100}
    products = {f"{name}, 256": limits.PRODUCT_FLOP / 1e9 / each for name, each in rates.items()}
    rows = [timed(case, products, ours=1, flop=60e9) for case in limits.CASES[:2]]
    summary = block("summary", *rows)
    assert f"100 GFLOP/s (our tile). `torch.mm` reaches {rate}%" in summary
    assert ("larger here" in summary) == is_far_below
    assert "| 60 | 100 (our tile) | 60% |" in block("figures", *rows)


def test_the_readme_gives_the_median_whole_model_and_the_worst():
    frozen = {peers.FROZEN["float32"]: 1, peers.FROZEN["int16"]: 0.5}
    cases = zip(serving.CASES, (3, 0.8, 2), strict=False)
    rows = (timed(case, {ONNX_RUNTIME: time, TORCH: 5, **frozen}) for case, time in cases)
    speed = block("speed", *rows)
    assert "| 3 whole models, frozen float32, median | 2.0x | ONNX Runtime |" in speed
    assert "| 3 whole models, frozen int16, median | 4.0x | ONNX Runtime |" in speed
    assert f"median | 5.0x | {TORCH} |" in speed
    assert f"{serving.CASES[1].row} | 0.80x | ONNX Runtime |" in speed


def test_each_shape_that_loses_is_listed():
    cases = [case for case in sweep.CASES if sweep.FROZEN in case.makers][:3]
    rows = [
        timed(case, {TORCH: eager, ONNX_RUNTIME: onnx, sweep.FROZEN: 1}, errors={sweep.FROZEN: 0})
        for case, eager, onnx in zip(cases, (2, 0.9, 2), (0.5, 2, 2), strict=True)
    ]
    losses = block("figures", *rows).partition("sweep that lose")[2]
    assert [tables.shape_of(row) in losses for row in rows] == [True, True, False]
    assert f"| frozen, over ONNX Runtime | 0.50x {tables.shape_of(rows[0])} |" in losses
    for setting in ("forward, 1 thread", "frozen, over eager torch"):
        assert f"| {setting} | 0.90x {tables.shape_of(rows[1])} |" in losses


def test_a_single_step_agrees_in_every_peer_and_precision():
    (case,) = (case for case in layers.FROZEN_CASES if "257" in case.row)
    row = case.measure(quick=True)
    assert {OURS, TORCH, *peers.RUNTIMES} == row["seconds"].keys() - row["errors"].keys()
    for name in (peers.TORCH_INT8, peers.ONNX_INT8, peers.FROZEN["int8"]):
        assert 1e-4 < row["errors"][name] < 0.05


def test_pytest_runs_the_same_cases(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which turns benchmarks off
    options = ["-k", "Drop-in and step and GRU and 64", "--benchmark-max-time=0.01"]
    command = [sys.executable, "-m", "pytest", "bench", f"--benchmark-json={tmp_path / 'out.json'}"]
    done = subprocess.run([*command, *options], capture_output=True, text=True, cwd=results.ROOT)
    assert done.returncode == 0, done.stdout
    (case,) = (case for case in layers.FROZEN_CASES if "GRU(64" in case.row)
    found = json.loads((tmp_path / "out.json").read_text())["benchmarks"]
    assert {(each["group"], each["name"]) for each in found} == {
        (program.label(case), name) for name in case.makers
    }


@pytest.mark.parametrize("layer", sweep.LAYERS)
def test_the_sweep_spans_its_stated_ranges(layer):
    def span(values):
        return min(values), max(values)

    tasks = sweep.tasks(layer)
    assert len(set(map(str, tasks))) >= 30
    assert span([len(task.lengths) for task in tasks]) == (1, 1024)
    assert span([task.features for task in tasks]) == (4, 768)
    sizes = span([next(iter(task.options.values())) for task in tasks])
    assert sizes == ((32, 1024) if layer in ("GRU", "LSTM") else (16, 512))


def test_no_two_rows_share_a_name():
    assert len(set(program.ORDER)) == len(program.ORDER)


@pytest.mark.skipif(not find_spec("openvino"), reason="needs the bench extra")
def test_openvino_is_loaded_without_its_telemetry():
    script = (
        "import sys; from bench import peers; peers._openvino_core()\n"
        "print([name for name, module in sys.modules.items() if module and 'telemetry' in name])"
    )
    options = {"capture_output": True, "text": True, "cwd": results.ROOT}
    done = subprocess.run([sys.executable, "-c", script], **options)
    assert done.stdout == "[]\n", done.stderr
