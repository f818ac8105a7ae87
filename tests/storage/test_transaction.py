"""Whenever saving stops, the folder holds a whole model and all of the user's files."""

import errno
import itertools
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hmlgsn_fast.model.parts import load_model, save_model
from hmlgsn_fast.text.lexicon import Lexicon
from tests.models import same_weights, tiny_parts

WRITES = {"open", "os.mkdir", "os.rename", "os.link", "os.remove", "os.rmdir"}

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(scope="module")
def old():
    return tiny_parts(seed=1)


@pytest.fixture(scope="module")
def new():
    """On the default table, so that one of the old model's files has to go."""
    return tiny_parts(seed=2, lexicon=Lexicon.default(), hidden_size=2, groups=1)


@pytest.fixture
def folder(tmp_path, old):
    folder = tmp_path / "model"
    (folder / "runs").mkdir(parents=True)
    (folder / "runs" / "log.json").write_text("mine")
    (folder / "other.safetensors").write_text("mine")
    save_model(old, folder)
    return folder


def assert_holds_only(parts, folder, tmp_path):
    save_model(parts, tmp_path / "fresh")
    assert same_weights(load_model(folder), parts)
    assert set(os.listdir(folder)) == {*os.listdir(tmp_path / "fresh"), "runs", "other.safetensors"}
    assert (folder / "runs" / "log.json").read_text() == "mine"
    assert (folder / "other.safetensors").read_text() == "mine"


def in_a_child(action):
    """The exit code of a forked process that runs `action`: 0, its errno, or minus a signal."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    code = 255
    try:
        action()
        code = 0
    except OSError as error:
        code = error.errno or 254
    finally:
        os._exit(code)


def test_replacing_removes_the_old_models_files_and_no_others(folder, new, tmp_path):
    save_model(new, folder)
    assert_holds_only(new, folder, tmp_path)


@forks
def test_a_kill_before_any_file_operation_leaves_a_whole_model(folder, old, tmp_path):
    new = tiny_parts(seed=2, hidden_size=3)

    def save_and_die(copy, step):
        steps = itertools.count()

        def hook(event, _):
            if event in WRITES and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        save_model(new, copy)

    survivors = []
    for step in itertools.count():
        copy = shutil.copytree(folder, tmp_path / f"killed-{step}")
        code = in_a_child(lambda: save_and_die(copy, step))  # noqa: B023
        loaded = load_model(copy)
        survivors.append(
            "old" if same_weights(loaded, old) else same_weights(loaded, new) and "new"
        )
        save_model(old, copy)
        assert_holds_only(old, copy, tmp_path)
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert [name for name, _ in itertools.groupby(survivors)] == ["old", "new"]


@forks
@pytest.mark.parametrize("room", [0, 100, 3000])
def test_a_disk_that_refuses_more_bytes_leaves_the_old_model(folder, old, tmp_path, room):
    new = tiny_parts(seed=2, hidden_size=1, groups=1)

    def save_with_little_room():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        save_model(new, folder)

    assert in_a_child(save_with_little_room) in (errno.EFBIG, 254)
    assert_holds_only(old, folder, tmp_path)


def test_a_failed_first_save_leaves_no_folder(old, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*model"):
        save_model(old, tmp_path / "model")
    assert os.listdir(tmp_path) == []


def test_a_loaded_model_outlives_a_save_over_its_files(folder, old, new, tmp_path):
    loaded = load_model(folder)
    save_model(new, folder)
    assert_holds_only(new, folder, tmp_path)
    save_model(loaded, folder)
    assert_holds_only(old, folder, tmp_path)


def test_saving_works_without_hard_links(folder, new, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", refuse)
    save_model(new, folder)
    assert_holds_only(new, folder, tmp_path)


def test_readers_never_see_a_mix_while_two_writers_take_turns(folder, old):
    other = tiny_parts(seed=2)
    with ThreadPoolExecutor(4) as pool:
        loads = []
        for parts in [old, other] * 8:
            saved = pool.submit(save_model, parts, folder)
            loads.append((saved, pool.submit(load_model, folder)))
        for saved, loaded in loads:
            saved.result()
            assert same_weights(loaded.result(), old) or same_weights(loaded.result(), other)
