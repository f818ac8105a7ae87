"""The benchmarks' figures, from a run to the docs. No test here looks at a real time."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from bench import __main__ as program
from bench import report, results, sweep
from bench.case import Case
from experiments.publishing import BLOCK, filled
from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark, Candidate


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
    assert marked == blocks.keys()


def timed(case, ours=1.0, beside=(), **peers):
    seconds = {name: [time] for name, time in {OURS: ours, **peers}.items()}
    row = {"table": case.table, "row": case.row, "columns": {}}
    return {**row, "seconds": seconds, "beside": beside, **case.facts}


@pytest.mark.skipif(not results.load(results.ROOT), reason="no figures are published")
def test_the_docs_show_the_committed_figures():
    assert_pages_show_the_data(results.ROOT)
    assert "quick" not in results.load(results.ROOT)["machine"]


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
    assert swept.row in (root / "README.md").read_text(encoding="utf-8")
    assert (root / "docs/sweep.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="publish a whole run"):
        program.main(["sweep", "--publish"])


def test_a_new_row_replaces_the_old_and_a_row_that_is_gone_is_dropped():
    first, second, gone = sweep.CASES[:3]
    old = {"machine": "a", "rows": [timed(case, peer=2) for case in (first, second, gone)]}
    new, order = [timed(first, peer=3)], [(case.table, case.row) for case in (first, second)]
    merged = results.merged(old, {"machine": "a", "rows": new}, order)
    assert list(map(report.speedup, merged["rows"])) == [3, 2]
    assert results.merged(old, {"machine": "b", "rows": new}, order)["rows"] == new


def test_a_row_whose_candidates_disagree_fails_the_run_and_has_no_figure(root, monkeypatch):
    candidates = {OURS: Candidate(lambda: [1.0]), "peer": Candidate(lambda: [1.01])}
    case = Case(*program.ORDER[0], lambda: Benchmark(candidates))
    monkeypatch.setitem(program.SECTIONS, "layer", [case])
    assert program.main(["layer", "--quick", "--publish"]) == 1
    assert results.load(root)["rows"] == []


def test_a_peer_beside_the_others_is_never_the_best_peer():
    row = timed(program.SECTIONS["layer"][0], beside=["new"], slow=8, fast=4, new=0.5)
    tables = report.tables({"machine": "a", "rows": [row]}).replace(report.TIMES, "x")
    assert "| speed-up | range | over new |" in tables
    assert "| 4 s (fast) | **4.0x** | one round | 0.50x |" in tables


def test_the_readme_gives_the_worst_of_the_sweep():
    rows = [timed(case, peer=time) for case, time in zip(sweep.CASES, (3, 0.8, 2), strict=False)]
    headlines = report.headlines({"machine": "a", "rows": rows}).replace(report.TIMES, "x")
    assert f"the median is 2.0x and the worst 0.80x:\n`{sweep.CASES[1].row}`" in headlines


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
        "import sys; from bench import runtimes; runtimes._openvino_core()\n"
        "print([name for name, module in sys.modules.items() if module and 'telemetry' in name])"
    )
    options = {"capture_output": True, "text": True, "cwd": results.ROOT}
    done = subprocess.run([sys.executable, "-c", script], **options)
    assert done.stdout == "[]\n", done.stderr
