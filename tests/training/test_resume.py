import subprocess
import sys

import pytest

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.model.parts import load_model
from hmlgsn_fast.training import train
from tests.models import EXAMPLES, same_weights
from tests.training.conftest import press_ctrl_c

# Everything that has state: dropout, tuned vectors, the line, the schedule and two stages.
STATEFUL = {
    "vectors.tune": True,
    "training.rescale": True,
    "training.schedule": "linear",
    "training.pretrain_epochs": 1,
    "training.freeze_recurrent": True,
    "training.epochs": 3,
}


def crash():
    raise MemoryError


@pytest.mark.parametrize("optimizer", ["adamw", "adadelta"])
@pytest.mark.parametrize(
    ("at", "stop", "repeated"),
    [(1, press_ctrl_c, 0), (5, press_ctrl_c, 0), (7, press_ctrl_c, 0), (7, crash, 2)],
)
def test_a_resumed_run_ends_bit_equal(fit, sample, steps, tmp_path, optimizer, at, stop, repeated):
    settings = {**STATEFUL, "training.optimizer": optimizer}
    options = {"pairs": sample[:24], "dev": sample[:24], "pretrain": [sample[24:], sample[24:]]}
    unbroken = fit(settings, **options)
    assert unbroken.history["best_epoch"] == 3  # or the last steps would not show
    total, steps.count = steps.count, 0

    steps.actions[at] = stop
    with pytest.raises((KeyboardInterrupt, MemoryError)):
        fit(settings, **options, out=tmp_path)
    resumed = fit(settings, **options, out=tmp_path, resume=True)
    assert steps.count == total + repeated
    assert same_weights(resumed, unbroken)
    assert resumed.fingerprint() == unbroken.fingerprint()
    assert resumed.calibration == unbroken.calibration


@pytest.fixture
def unfinished(fit, steps, tmp_path):
    steps.actions[2] = press_ctrl_c
    with pytest.raises(KeyboardInterrupt):
        fit(out=tmp_path)
    return tmp_path


def test_another_runs_state_is_refused(fit, sample, unfinished):
    with pytest.raises(ValueError, match="differs from this one in its recipe and pairs"):
        fit({"training.clip": 3}, pairs=sample[:20], out=unfinished, resume=True)
    states = {path: path.read_bytes() for path in (unfinished / "training-state").iterdir()}
    with pytest.raises(FileExistsError, match="holds an unfinished run"):
        fit(out=unfinished)
    assert {path: path.read_bytes() for path in states} == states
    fit(out=unfinished, overwrite=True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: data[:-40] + bytes(8) + data[-32:],
        lambda data: data.replace(b'step\\": 2', b'step\\": 1'),
        lambda data: data.replace(b"sha256", b"sha000"),
    ],
    ids=["cut short", "zeroed weights", "another step", "no checksum"],
)
def test_a_damaged_state_is_refused(fit, unfinished, damage):
    (state,) = (unfinished / "training-state").iterdir()
    state.write_bytes(damage(state.read_bytes()))
    with pytest.raises(ValueError, match="is damaged"):
        fit(out=unfinished, resume=True)


def test_an_interrupted_run_leaves_the_last_model(fit, steps, tmp_path):
    old = fit(out=tmp_path)
    steps.actions[steps.count + 4] = press_ctrl_c
    with pytest.raises(KeyboardInterrupt):
        fit(out=tmp_path, seed=1, overwrite=True)
    assert same_weights(load_model(tmp_path), old)


def test_with_no_start_a_run_goes_on_from_its_own_bundled_model(sample, steps, tmp_path):
    options = {"settings": {"training.epochs": 2, "training.batch_size": 8}, "out": tmp_path}
    steps.actions[2] = press_ctrl_c
    with pytest.raises(KeyboardInterrupt):
        train(sample, sample, start=load_model("en-first"), **options)
    with pytest.raises(ValueError, match="began from en-first"):
        SentenceSimilarity.load().fit(sample, sample, resume=True, **options)
    assert train(sample, sample, resume=True, **options).origin[0] == "en-first"
    assert steps.count == 8


def test_a_killed_program_resumes_bit_equal(tmp_path, capsys):
    from hmlgsn_fast.cli import main

    pairs = str(EXAMPLES / "pairs.csv")
    command = ["train", pairs, "--dev", pairs, "--vectors", str(EXAMPLES / "vectors.vec")]
    command += ["--epochs", "40", "--device", "cpu", "--out"]
    program = [sys.executable, "-m", "hmlgsn_fast", *command, tmp_path / "killed"]
    with subprocess.Popen(program, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "epoch 2/40" in line)
        process.kill()
    assert main([*command, str(tmp_path / "killed"), "--resume"]) == 0
    assert main([*command, str(tmp_path / "unbroken")]) == 0
    assert "resuming training after" in capsys.readouterr().err
    assert same_weights(load_model(tmp_path / "killed"), load_model(tmp_path / "unbroken"))
