"""What users stored with a release opens, whole. Each `v*` folder was written by the commit that
introduced its format, and stands for what users have on disk: never write one again."""

import json
import pickle
import platform
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import hmlgsn_fast as hf
from hmlgsn_fast.cli import main
from hmlgsn_fast.storage.manifest import FORMAT_VERSION

HOME = Path(__file__).parent
V1, V2, V3, V4 = HOME / "v1", HOME / "v2", HOME / "v3", HOME / "v4"
VERSIONS = [HOME / f"v{version}" for version in range(1, FORMAT_VERSION + 1)]

pytestmark = pytest.mark.filterwarnings("ignore:some texts (have no word|are mostly)")


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("home", VERSIONS, ids=lambda home: home.name)
def test_model_folders_and_their_saved_vectors(home):
    texts = expected(home)["texts"]
    for name, scores in expected(home)["scores"].items():
        model = hf.SentenceSimilarity.load(home / name)
        np.testing.assert_allclose(model.score(texts[0], texts), scores, atol=1e-5)
        [hits] = model.search(texts[0], texts, vectors=home / f"{name}.npy")
        found = [score for score, text in zip(scores, texts, strict=True) if text]
        np.testing.assert_allclose([hit.score for hit in hits], sorted(found)[::-1], atol=1e-5)


def test_en_first_gives_the_first_releases_vectors():
    model, texts = hf.SentenceSimilarity.load("en-first"), expected(V1)["texts"]
    np.testing.assert_allclose(model.encode(texts), np.load(V1 / "bundled.npy"), atol=1e-5)
    [hits] = model.search(texts[2], texts, vectors=V1 / "bundled.npy")
    assert hits[0].position == 2


def test_en_small_gives_the_vectors_that_it_was_released_with():
    model, texts = hf.SentenceSimilarity.load("en-small"), expected(V1)["texts"]
    saved = V2 / "en-small.npy"
    exact = hf.SentenceSimilarity.load("en-small", precision="float32")
    np.testing.assert_allclose(exact.encode(texts), np.load(saved), atol=1e-5)
    [hits] = model.search(texts[2], texts, vectors=saved)
    assert hits[0].position == 2


@pytest.mark.parametrize("home", VERSIONS, ids=lambda home: home.name)
def test_pickled_models(home, tmp_path):
    texts, scores = expected(home / "pickles").values()
    assert scores
    for name, wanted in scores.items():
        model = pickle.loads((home / "pickles" / f"{name}.pkl").read_bytes())
        model.save(tmp_path / name)
        copies = pickle.loads(pickle.dumps(model)), hf.SentenceSimilarity.load(tmp_path / name)
        for each in (model, *copies):
            np.testing.assert_allclose(each.score(texts[-4], texts), wanted, atol=1e-5)


def test_a_first_release_model_on_cased_vectors_still_reads_lower_case():
    texts, scores = expected(V1 / "pickles").values()
    model = hf.SentenceSimilarity.load(V1 / "cased")
    np.testing.assert_allclose(model.score(texts[-4], texts), scores["cased"], atol=1e-5)


def test_pickled_results():
    values = pickle.loads((V1 / "pickles/values.pkl").read_bytes())
    assert values["pairs"] == hf.load_pairs([("a b", "c", 4.0), ("d", "e", None)])
    assert values["pairs"].labelled().score_range == (0, 5)
    assert values["vectors"]["US"].tolist() == [0, 1, 0]
    assert values["vectors"]["unseen"].shape == (3,)
    assert values["hits"][0][0]._asdict() == {"position": 0, "score": 1, "text": "a dog"}


def test_a_router_and_its_predictions():
    pickled, wanted = (
        pickle.loads((V3 / f"pickles/{name}.pkl").read_bytes())
        for name in ("router", "predictions")
    )
    for model in (pickled, hf.SentenceSimilarity.load(V3 / "router")):
        found = model.predict(expected(V3)["texts"], reject=True)
        assert found == [(each.label, pytest.approx(each.confidence, abs=1e-5)) for each in wanted]


def test_a_pickled_index():
    saved = pickle.loads((V2 / "pickles/index.pkl").read_bytes())
    [hits], [wanted] = saved["index"].search(saved["query"]), saved["hits"]
    assert [hit.text for hit in hits] == [hit.text for hit in wanted]
    np.testing.assert_allclose([hit.score for hit in hits], [h.score for h in wanted], atol=1e-5)


@pytest.mark.parametrize("home", [V1, V2], ids=lambda home: home.name)
@pytest.mark.parametrize("grad", [False, True])
def test_whole_modules_saved_by_torch(home, grad):
    saved = torch.load(home / "pickles/modules.pt", weights_only=False)
    for name, module in saved["modules"].items():
        assert list(module.state_dict()) == list(saved["state_dicts"][name])
        lengths = [] if isinstance(module, torch.nn.RNNBase) else [saved["lengths"]]
        with torch.set_grad_enabled(grad):
            outputs = getattr(module, "encode", module)(saved["x"], *lengths)
        torch.testing.assert_close(outputs, saved["outputs"][name])
        assert repr(module).startswith(name.split()[0])


def test_frozen_layers_in_each_precision():
    stored = torch.load(V3 / "pickles/frozen.pt", weights_only=False)
    assert len(stored) == 36
    for name, entry in stored.items():
        for layer in (entry["layer"], pickle.loads(pickle.dumps(entry["layer"]))):
            outputs = getattr(layer, "encode", layer)(*entry["arguments"])
            torch.testing.assert_close(outputs, entry["outputs"], rtol=0, atol=2e-6, msg=name)


PROGRAMS = {V2: V2 / "pickles/modules.pt", V3: V3 / "programs/modules.pt"}


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch reads no program from a later torch")
@pytest.mark.parametrize(
    "path",
    [path for home in PROGRAMS for path in sorted(home.glob("programs/*.pt2"))],
    ids=lambda path: f"{path.parents[1].name}-{path.stem}",
)
def test_exported_programs_run_and_train(path):
    saved = torch.load(PROGRAMS[path.parents[1]], weights_only=False)
    name, program = path.stem.replace("-", " "), torch.export.load(path).module()
    inputs = [saved["x"].requires_grad_(), saved["lengths"]]
    if name.startswith("HMLGSN"):
        inputs += [tensor.flip(0) for tensor in inputs]

    def results(run):
        out = run(*inputs)
        total = sum(part.sin().sum() for part in (out if isinstance(out, tuple) else [out]))
        return out, torch.autograd.grad(total, saved["x"], retain_graph=True)

    torch.testing.assert_close(results(program), results(saved["modules"][name]))


def test_a_sentence_transformers_module_saved_by_torch(tmp_path):
    pytest.importorskip("sentence_transformers")
    module = torch.load(V1 / "pickles/sentence-transformers-module.pt", weights_only=False)
    texts, vectors = expected(V1)["texts"], np.load(V1 / "words.npy")
    encoded = module(module.preprocess(texts))["sentence_embedding"]
    np.testing.assert_allclose(encoded.detach(), vectors, atol=1e-5)
    module.save(str(tmp_path))
    np.testing.assert_allclose(
        hf.SentenceSimilarity.load(tmp_path).encode(texts), vectors, atol=1e-5
    )


def recorded_run(home, run):
    """Its arguments and final scores. Only a state may hold the old names of settings."""
    arguments, scores = expected(home / "interrupted")[run].values()
    for old, new in {"average=": "ema_decay=", "among=": "neighbour_pool="}.items():
        arguments = [argument.replace(old, new) for argument in arguments]
    return arguments, scores


@pytest.mark.parametrize(
    ("home", "run"),
    [(home, run) for home in (V1, V2, V4) for run in expected(home / "interrupted")],
    ids=lambda value: Path(value).name,
)
def test_an_interrupted_run_is_finished(home, run, tmp_path, monkeypatch, capsys):
    is_like_writer = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if run in ("new", "distilled") and not (is_like_writer and platform.system() == "Linux"):
        pytest.skip("a state names its starting weights, and torch draws others on this machine")
    out = shutil.copytree(home / "interrupted" / run, tmp_path / "out")
    arguments, scores = recorded_run(home, run)
    monkeypatch.chdir(V1)
    assert main([*arguments, "--out", str(out), "--resume"]) == 0
    assert re.search("resuming training after [68] steps", capsys.readouterr().err)
    texts = expected(V1)["texts"]
    model = hf.SentenceSimilarity.load(out)
    np.testing.assert_allclose(model.score(texts[0], texts), scores, atol=1e-4)
