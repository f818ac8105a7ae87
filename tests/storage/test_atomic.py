import os
import threading

import pytest

from hmlgsn_fast._support.files import atomic_file
from hmlgsn_fast.cli.options import protect_inputs

posix = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links or named pipes")


def write_then_raise(path, error):
    with atomic_file(path) as file:
        file.write(b"half")
        raise error


def test_the_old_file_stays_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    path.chmod(0o640)
    mode = path.stat().st_mode  # Windows keeps less of it
    with atomic_file(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert path.stat().st_mode == mode
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_failure_leaves_nothing(tmp_path, error):
    with pytest.raises(error):
        write_then_raise(tmp_path / "out", error)
    assert os.listdir(tmp_path) == []


def test_an_error_names_the_users_file_and_not_the_partial_one(tmp_path):
    path = tmp_path / "absent" / "out"
    with pytest.raises(FileNotFoundError) as caught, atomic_file(path):
        pass
    assert caught.value.filename == str(path)


@posix
def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with atomic_file(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"


@posix
def test_a_named_pipe_is_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    with atomic_file(pipe) as file:
        file.write(b"through")
    assert pipe.is_fifo()
    reader.join()
    assert received == [b"through"]


@pytest.mark.parametrize("link", [pytest.param(os.symlink, marks=posix), os.link])
def test_an_input_is_recognised_under_another_name(tmp_path, link):
    (tmp_path / "in").touch()
    (tmp_path / "other").touch()
    link(tmp_path / "in", tmp_path / "alias")
    protect_inputs(tmp_path / "other", tmp_path / "in", None, tmp_path / "absent", model=None)
    with pytest.raises(ValueError, match="also an input"):
        protect_inputs(tmp_path / "alias", tmp_path / "in", model=None)
