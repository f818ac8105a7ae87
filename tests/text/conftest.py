import itertools

import pytest

from hmlgsn_fast.text.vectors import load_vectors


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HMLGSN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def read(tmp_path):
    """Load vectors from bytes, through a file whose name says nothing of its format."""
    names = itertools.count()

    def read_bytes(data):
        path = tmp_path / f"vectors{next(names)}"
        path.write_bytes(data)
        return load_vectors(path)

    return read_bytes
