import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from hmlgsn_fast import load_pairs
from hmlgsn_fast.data import Pair, Pairs
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import load_model
from hmlgsn_fast.training import evaluate, splits, train
from tests.models import TEXTS, VARIANTS, same_weights, tiny_parts

pytestmark = pytest.mark.filterwarnings("ignore:.*(dev pairs are also|was trained on|saturate)")


def test_the_pairs_are_learnt(fit, sample):
    settings = {"training.epochs": 40, "training.learning_rate": 0.01, "network.hidden_size": 16}
    assert evaluate(fit(settings, pairs=sample, dev=sample), sample)["pearson"] > 0.95


def test_a_little_of_sick_beats_the_mean_of_the_vectors(public_data):
    sick = public_data("sick") / "sick"
    pairs, dev = (load_pairs(sick / f"SICK_{name}.txt") for name in ("train", "trial"))
    result = evaluate(train(pairs, dev, recipe="tuned", settings={"training.epochs": 3}), dev)
    assert result["pearson"] > result["baseline"]["pearson"]
    assert result["score_range"] == [1, 5]


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_trains_with_tuned_vectors_and_saves(fit, variant, tmp_path):
    network = {f"network.{key}": value for key, value in VARIANTS[variant].items()}
    parts = fit({**network, "vectors.tune": True}, out=tmp_path)
    assert parts.lexicon.fingerprint != fit({"training.epochs": 1}).lexicon.fingerprint
    loaded = load_model(tmp_path)
    np.testing.assert_array_equal(Encoder(loaded).encode(TEXTS), Encoder(parts).encode(TEXTS))
    assert (loaded.calibration, loaded.score_range) == (parts.calibration, (0, 5))
    assert not (tmp_path / "training-state").exists()


def test_the_seed_alone_decides_and_the_callers_generator_is_untouched(fit):
    state = torch.get_rng_state()
    first = fit(seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    with torch.no_grad():
        assert same_weights(first, fit(seed=1))
    assert not same_weights(first, fit(seed=2))


def test_without_dev_a_share_is_held_out_and_repeats_stay_together(sample, caplog):
    with caplog.at_level(logging.INFO, "hmlgsn_fast"):
        made = splits.make_splits([sample, sample], None, [], seed=0)
    assert "holding out 6 of 64 pairs" in caplog.text
    assert not set(made.train) & set(made.dev)
    with pytest.raises(ValueError, match="too few"):
        splits.make_splits([sample[:2]], None, [], seed=0)


def test_each_file_is_read_on_its_own_scale_and_dev_stays_out_of_pretraining():
    five, one = Pairs([Pair("a", "b", 2)], (1, 5)), Pairs([Pair("c", "d", 0.5)], (0, 1))
    dev = Pairs([Pair("e", "f", 3)], (0, 5), range_stated=False)
    made = splits.make_splits([five, one], dev, [dev, one], seed=0)
    assert [pair.score for pair in made.train + made.dev] == [0.25, 0.5, 0.5]
    assert made.pretrain == [Pair("c", "d", 0.5)]


def test_fine_tuning_improves_a_copy(sample):
    start = tiny_parts(scale=0.3)
    tuned = train(sample, sample, start=start, settings={"training.learning_rate": 0.01})
    assert same_weights(start, tiny_parts(scale=0.3))
    assert evaluate(tuned, sample)["pearson"] > evaluate(start, sample)["pearson"] + 0.05


def test_fine_tuning_never_returns_a_worse_model(fit, sample):
    start = fit({"training.epochs": 10}, pairs=sample, dev=sample)
    upside_down = Pairs([replace(pair, score=5 - pair.score) for pair in sample], (0, 5))
    with pytest.warns(UserWarning, match="returned unchanged"):
        tuned = train(upside_down, sample, start=start, settings={"training.learning_rate": 0.05})
    assert same_weights(tuned, start)
    assert evaluate(tuned, sample)["pearson"] == evaluate(start, sample)["pearson"]


def test_frozen_recurrent_weights_stay_while_the_rest_moves(sample):
    start = tiny_parts(scale=0.3)
    settings = {"training.freeze_recurrent": True, "training.learning_rate": 0.01}
    tuned = train(sample, sample, start=start, settings=settings).network
    before = start.network.state_dict()
    for name, weight in tuned.named_parameters():
        assert weight.equal(before[name]) == name.startswith("rnn.")
        assert weight.requires_grad


def test_the_2020_recipe_freezes_what_pretraining_left(fit, sample):
    settings, options = {"training.pretrain_epochs": 1}, {"pretrain": [sample[:12]]}
    first = fit(settings, recipe="paper-2020", pairs=sample[:16], **options).network
    second = fit(settings, recipe="paper-2020", pairs=sample[8:24], **options).network
    assert first.rnn.weight_hh_l0.equal(second.rnn.weight_hh_l0)
    assert not next(first.cnn.parameters()).equal(next(second.cnn.parameters()))


def test_a_paper_recipe_says_what_it_had_to_leave_out(fit, monkeypatch):
    def missing():
        raise FileNotFoundError("no WordNet")

    monkeypatch.setattr(splits, "wordnet", missing)
    with pytest.warns(UserWarning, match="without the recipe's") as caught:
        parts = fit(recipe="paper-2018")
    messages = " ".join(str(warning.message) for warning in caught)
    assert "no WordNet" in messages
    assert "--pretrain" in messages
    assert parts.history["pairs"] == {"train": 24, "synonyms": 0, "pretrain": 0, "unlabelled": 0}
    assert parts.network.rnn.bias_ih_l0[6:12].tolist() == pytest.approx([2.5] * 6, abs=0.01)


def test_patience_stops_a_run_that_no_longer_improves(fit, caplog):
    settings = {"training.epochs": 50, "training.patience": 2, "training.learning_rate": 1e-30}
    with caplog.at_level(logging.INFO, "hmlgsn_fast"):
        assert fit(settings).history["best_epoch"] == 1
    assert "epoch 3/50" in caplog.text
    assert "epoch 4/50" not in caplog.text


def test_saturation_low_coverage_and_shared_pairs_are_warned_of(fit, sample):
    with pytest.warns(UserWarning, match="saturate before training.*almost 0"):
        fit({"network.scale": 1e4})
    foreign = Pairs([Pair(f"qqa{i} qqb", f"qqc{i} a", i % 5) for i in range(12)], (0, 5))
    with pytest.warns(UserWarning, match="know only 25% of the words"):
        fit(pairs=foreign, dev=None)
    with pytest.warns(UserWarning, match="4 of the 12 dev pairs are also training pairs"):
        fit(dev=sample[20:])


def test_divergence_is_an_error_not_a_model(fit):
    with pytest.raises(ValueError, match="diverged"):
        fit({"training.learning_rate": 1e30, "training.epochs": 3})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "distilled"}, "needs a teacher"),
        ({"recipe": "tuned", "teacher": "some/model"}, "uses no teacher"),
        ({"start": tiny_parts(), "recipe": "tuned"}, "keeps its own word vectors"),
        ({"pretrain": [Pairs([], (0, 1))]}, "has no pre-training"),
        ({"resume": True}, "needs the folder"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_arguments_that_conflict_are_refused(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)
