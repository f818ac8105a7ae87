import json
import re
import shutil
from pathlib import Path

import pytest

from hmlgsn_fast import load_pairs


def test_json_is_a_line_per_file_with_the_librarys_figures(hmlgsn, model):
    Path("half.csv").write_text("".join(Path("pairs.csv").read_text().splitlines(True)[:17]))
    run = hmlgsn("evaluate", "pairs.csv", "half.csv", "--model", "model", "--json")
    whole, half = map(json.loads, run.out.splitlines())
    assert whole == {"file": "pairs.csv", **model.evaluate("pairs.csv")}
    assert half["pairs"] == 16


def test_the_table_shows_the_figures_beside_the_baseline(hmlgsn, model):
    result = model.evaluate("pairs.csv")
    _, _, ours, baseline, _ = hmlgsn("evaluate", "pairs.csv", "--model", "model").out.splitlines()
    assert f"{result['pearson']:.3f} ({result['intervals']['pearson'][0]:.3f}, " in ours
    assert f"{result['baseline']['pearson']:.3f}" in baseline


def test_constant_scores_get_a_message_and_no_nan(hmlgsn, model):
    Path("same.csv").write_text("sentence1,sentence2,score\na dog,a dog,1\na cat,a cat,4\n")
    run = hmlgsn("evaluate", "same.csv", "--model", "model")
    assert run.status == 0
    assert "the model gives every pair the same score" in run.err
    assert "undefined" in run.out
    assert "nan" not in run.out.lower()


def test_the_plot_takes_a_files_name_as_plain_text(hmlgsn, model):
    pytest.importorskip("matplotlib")
    name = shutil.copy("pairs.csv", r"$\oops$.csv")
    assert hmlgsn("evaluate", name, "--model", "model", "--plot", "plot.png").status == 0
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    refused = hmlgsn("evaluate", name, "--model", "model", "--plot", "plot.gif")
    assert (refused.status, refused.out) == (2, "")


def test_a_long_title_is_wrapped(hmlgsn, model):
    name = shutil.copy("pairs.csv", "W" * 70 + ".csv")
    assert hmlgsn("evaluate", name, "--model", "model", "--plot", "plot.svg").status == 0
    lines = re.findall(r"<!-- (W\S*) -->", Path("plot.svg").read_text())
    assert ("".join(lines), len(lines)) == (name, 3)


def test_yes_or_no_labels_add_their_measures_and_plot_as_histograms(hmlgsn, model):
    pairs = load_pairs("pairs.csv")
    rows = [(pair.left, pair.right, pair.score > 2.5) for pair in pairs]
    Path("same.csv").write_text("".join(f"{a}\t{b}\t{same}\n" for a, b, same in rows))
    command = ("evaluate", "same.csv", "--model", "model")
    result = json.loads(hmlgsn(*command, "--json").out)
    left, right, same = zip(*rows, strict=True)
    taken = model.score(left, right) >= result["threshold"]
    assert result["f1"] == pytest.approx(2 * (taken & same).sum() / (taken.sum() + sum(same)))
    assert f"{result['average_precision']:.3f}" in hmlgsn(*command, "--plot", "same.svg").out
    label = f"Threshold {result['threshold']:.3f} (F1 {result['f1']:.3f})"
    assert label in Path("same.svg").read_text()
    assert "auc" not in model.evaluate(pairs)
