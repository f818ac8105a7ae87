import numpy as np
import pytest

from hmlgsn_fast.storage.vectors import Origin, origin_of, save_vectors, with_saved_vectors

TEXTS = ["one", "two", "", "four", "five"]
VECTORS = np.arange(15, dtype=np.float32).reshape(5, 3)


@pytest.fixture
def path(tmp_path):
    blocks = [(TEXTS[:2], VECTORS[:2]), (TEXTS[2:], VECTORS[2:])]
    save_vectors(tmp_path / "v.npy", blocks, width=3, origin=Origin("ours", normalized=True))
    return tmp_path / "v.npy"


def read(path, texts=TEXTS):
    blocks = with_saved_vectors(path, [texts[:3], texts[3:]], width=3)
    return np.concatenate([vectors for _, vectors in blocks])


def test_rows_come_back_in_chunks_of_another_size(path):
    np.testing.assert_array_equal(read(path), VECTORS)


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_numpy_reads_the_file(path, mmap_mode):
    np.testing.assert_array_equal(np.load(path, mmap_mode), VECTORS)


def test_the_file_tells_its_origin(path):
    assert origin_of(path) == Origin("ours", hashed_scripts=False, normalized=True)


@pytest.mark.parametrize(
    "texts", [TEXTS[:-1], [*TEXTS, "six"], TEXTS[::-1], ["onet", "wo", *TEXTS[2:]]]
)
def test_the_vectors_of_other_texts_are_refused(path, texts):
    with pytest.raises(ValueError, match="other texts"):
        read(path, texts)


def test_a_plain_array_is_refused(path):
    np.save(path, VECTORS)
    with pytest.raises(ValueError, match="written by `hmlgsn encode`"):
        read(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    path.write_bytes(path.read_bytes().replace(b'"format_version": 2', b'"format_version": 3'))
    with pytest.raises(ValueError, match=r"newer.*upgrade"):
        read(path)


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for size in range(len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=path.name):
            read(path)
