import os

import pytest

from hmlgsn_fast.model.parts import load_model, save_model
from hmlgsn_fast.storage import checksums
from tests.models import tiny_parts


@pytest.fixture
def hashed(tmp_path, monkeypatch):
    """The files hashed since a model was saved in `model`. Each of them counts as large."""
    save_model(tiny_parts(), tmp_path / "model")
    monkeypatch.setenv("HMLGSN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(checksums, "REMEMBERED_FROM_BYTES", 0)
    paths, sha256_of = [], checksums.sha256_of
    monkeypatch.setattr(checksums, "sha256_of", lambda path: paths.append(path) or sha256_of(path))
    return paths


def test_a_large_file_is_verified_once_and_again_when_it_changes(hashed, tmp_path):
    for _ in range(3):
        load_model(tmp_path / "model")
    assert len(hashed) == len(set(hashed)) == 2
    table = tmp_path / "model/lexicon-vectors.safetensors"
    status = table.stat()
    (tmp_path / "damaged").write_bytes(table.read_bytes()[:-4] + b"\1\2\3\4")
    (tmp_path / "damaged").replace(table)
    os.utime(table, ns=(status.st_atime_ns, status.st_mtime_ns))
    for _ in range(2):
        with pytest.raises(ValueError, match="does not match its checksum"):
            load_model(tmp_path / "model")


def test_with_no_cache_it_is_verified_each_time(hashed, tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    for _ in range(2):
        load_model(tmp_path / "model")
    assert len(hashed) == 4
