import pytest

from hmlgsn_fast.data import load_pairs


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file whose name says nothing of its format."""

    def save(content):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(saved):
    def read_triples(content, **options):
        return [(p.left, p.right, p.score) for p in load_pairs(saved(content), **options)]

    return read_triples
