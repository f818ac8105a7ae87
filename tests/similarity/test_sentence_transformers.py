import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import EmbeddingSimilarityEvaluator
from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss

from hmlgsn_fast import SentenceSimilarity, load_pairs
from hmlgsn_fast.cli import main
from hmlgsn_fast.inference.calibration import Calibration
from hmlgsn_fast.model.parts import load_model
from hmlgsn_fast.sentence_transformers import to_sentence_transformer
from tests.models import CORPUS, EXAMPLES, TEXTS, VARIANTS, tiny_parts

CURVE = Calibration((0.0, 0.2, 50.0), (1.0, 0.3, 0.01))


def wrapped(model):
    return to_sentence_transformer(model, device="cpu", local_files_only=True)


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_encodes_as_the_model_does(variant):
    model = SentenceSimilarity(tiny_parts(**VARIANTS[variant]))
    vectors = wrapped(model).encode(TEXTS, batch_size=5)
    np.testing.assert_allclose(vectors, model.encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    ("metric", "calibration", "statistics"),
    [
        ("cosine", None, ["pearson", "spearman"]),
        ("cosine", CURVE, ["spearman"]),
        ("manhattan", None, ["spearman"]),
    ],
)
def test_its_evaluator_agrees_with_hmlgsn_evaluate(
    tmp_path, capsys, metric, calibration, statistics
):
    """Pearson agrees only where the score is linear in the distance."""
    model = SentenceSimilarity(replace(tiny_parts(metric=metric), calibration=calibration))
    model.save(tmp_path)
    assert main(["evaluate", str(EXAMPLES / "pairs.csv"), "--model", str(tmp_path), "--json"]) == 0
    ours = json.loads(capsys.readouterr().out)

    pairs = [(pair.left, pair.right, pair.score) for pair in load_pairs(EXAMPLES / "pairs.csv")]
    theirs = EmbeddingSimilarityEvaluator(*map(list, zip(*pairs, strict=True)))(wrapped(model))
    for name in statistics:
        assert theirs[f"{name}_{metric}"] == pytest.approx(ours[name], abs=1e-5)


def test_what_it_saves_loads_in_both_libraries(tmp_path):
    model = SentenceSimilarity(replace(tiny_parts(), calibration=CURVE))
    wrapped(model).save(str(tmp_path), create_model_card=False)
    theirs = SentenceTransformer(
        str(tmp_path), device="cpu", trust_remote_code=True, local_files_only=True
    )
    assert theirs.similarity_fn_name == "manhattan"
    np.testing.assert_allclose(theirs.encode(TEXTS), model.encode(TEXTS), atol=1e-5)
    assert load_model(tmp_path).calibration == CURVE


def test_its_losses_train_a_copy_which_is_saved_without_the_stale_calibration(tmp_path):
    model = SentenceSimilarity(replace(tiny_parts(metric="cosine"), calibration=CURVE))
    before, theirs = model.encode(CORPUS), wrapped(model)
    features = [theirs.preprocess(CORPUS[:6]), theirs.preprocess(CORPUS[6:])]
    CosineSimilarityLoss(theirs)(features, torch.zeros(6)).backward()
    torch.optim.SGD(theirs.parameters(), lr=0.5).step()
    theirs.save(str(tmp_path), create_model_card=False)

    np.testing.assert_array_equal(model.encode(CORPUS), before)
    assert not np.allclose(SentenceSimilarity.load(tmp_path).encode(CORPUS), before, atol=1e-3)
    assert load_model(tmp_path).calibration is None
