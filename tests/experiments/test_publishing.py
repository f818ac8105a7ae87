import pytest

from experiments import duplicates, matching, publishing, routing, scorers, triples
from experiments.bundled import report as bundled
from experiments.captions import captions
from experiments.datasets import Datasets
from experiments.reproduce import report as papers
from experiments.reproduce import runs
from experiments.reproduce.worker import Worker
from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.storage.folder import BUNDLED_NAMES
from hmlgsn_fast.training.overlap import sentence_key
from hmlgsn_fast.training.recipe import load_recipe
from hmlgsn_fast.training.splits import sentences


@pytest.mark.parametrize(
    ("page", "reports"),
    [
        (
            "accuracy.md",
            {
                "papers.json": papers,
                "routing.json": routing,
                "matching.json": matching,
                "duplicates.json": duplicates,
            },
        ),
        ("model-card.md", {"bundled.json": bundled}),
    ],
)
def test_the_docs_show_the_committed_results(page, reports):
    text = (publishing.DOCS / page).read_text(encoding="utf-8")
    blocks = {}
    for results, report in reports.items():
        blocks |= report.blocks(publishing.read_json(publishing.RESULTS / results))
    assert {match[2] for match in publishing.BLOCK.finditer(text)} == blocks.keys()
    assert publishing.filled(text, blocks) == text


def test_the_readme_shows_the_model_cards_figures():
    text = (publishing.DOCS.parent / "README.md").read_text(encoding="utf-8")
    blocks = bundled.readme_blocks(publishing.read_json(publishing.RESULTS / "bundled.json"))
    assert blocks["bundled"] in text


def test_the_captions_have_no_sentence_that_is_scored(public_data):
    datasets = Datasets(public_data("sick", "stsb", "corpora/snli"))
    found = set(map(sentence_key, captions(datasets)))
    assert len(found) > 25_000
    for split in (datasets.sick, datasets.msrvid):
        assert not found & set(map(sentence_key, sentences(split.dev, split.test)))


def test_a_row_is_the_mean_and_spread_of_its_own_seeds():
    results = {f"sick-tuned.{seed}": {"pearson": r} for seed, r in enumerate([0.1, 0.2, 0.3])}
    blocks = papers.blocks(results | {"sick-tuned-no-convolution.0": {"pearson": 0.15}})
    assert "| `tuned` | 3 | 0.200 ± 0.100 |" in blocks["sick"]
    assert "distilled" not in blocks["taught"]
    assert "| `tuned`, no G-CNN | 1 | 0.150 |" in blocks["sick"]


def test_every_run_has_valid_settings_and_a_name_of_its_own():
    by_name = {run.name: run for run in runs.RUNS}
    for run in runs.RUNS:
        assert by_name[run.name] == run
        assert load_recipe(run.recipe, run.settings).network


def test_every_row_of_a_table_has_a_job(tmp_path):
    jobs = Worker(Datasets(tmp_path), tmp_path, tmp_path).jobs()
    names = [row[1] for table in ("sick", "taught", "widths") for row in papers.ROWS[table]]
    names += [f"msrvid-{name}" for _, name in papers.ROWS["general"]]
    assert {f"{name}.0" for name in names} <= jobs.keys()


def published(model):
    return publishing.read_json(publishing.RESULTS / "bundled.json")[model]


@pytest.mark.parametrize("model", BUNDLED_NAMES)
@pytest.mark.parametrize("split", ["test", "everyday-test"])
def test_the_bundled_weights_give_their_published_figures(model, split):
    found = triples.accuracy(SentenceSimilarity.load(model).score, split)
    assert found == pytest.approx(published(model)[split], abs=1e-9)


@pytest.mark.parametrize("model", BUNDLED_NAMES)
@pytest.mark.parametrize("name", ["stsb", "sick"])
def test_the_bundled_weights_give_their_published_correlations(public_data, model, name):
    pairs = getattr(Datasets(public_data(name)), name).test
    found = scorers.correlations(SentenceSimilarity.load(model).score, pairs)
    for metric in ("pearson", "spearman"):
        assert found[metric] == pytest.approx(published(model)[name][metric], abs=1e-5)
