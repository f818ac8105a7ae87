import os
import sys
import tracemalloc

import pytest
from numpy.testing import assert_array_equal

from hmlgsn_fast._support.arrays import map_arrays, write_arrays
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.text.vectors import cache as vector_cache
from hmlgsn_fast.text.vectors import load_vectors, table_builder
from tests.text.writers import as_fasttext, as_word2vec, random_rows

WORDS = [b"w%d" % n for n in range(5000)]
ROWS = random_rows(len(WORDS), 100)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A file of 2 MB that counts as large."""
    for module in (vector_cache, table_builder):
        monkeypatch.setattr(module, "MAPPED_FROM_BYTES", 1000)
    path = tmp_path / "large"
    path.write_bytes(as_word2vec(WORDS, ROWS))
    return path


def test_a_small_file_leaves_no_cache(read, cache):
    read(b"a 1 2\n")
    assert not cache.exists()


def test_second_loads_and_saved_lexicons_copy_neither_words_nor_rows(path, tmp_path):
    description, files = Lexicon.from_vectors(load_vectors(path)).to_stored()
    [(name, arrays)] = files.items()
    write_arrays(tmp_path / name, arrays)
    tracemalloc.start()
    try:
        vectors = load_vectors(path)
        Lexicon.from_vectors(vectors, mean_norm=4)
        lexicon = Lexicon.from_stored(description, {name: map_arrays(tmp_path / name)[0]})
        assert len(lexicon.fingerprint) == 64
        assert tracemalloc.get_traced_memory()[1] < ROWS.nbytes / 20
    finally:
        tracemalloc.stop()
    assert_array_equal(vectors["w4999"], ROWS[-1])
    assert_array_equal(lexicon.lookup(lexicon.tokenize(["w7"])), ROWS[7:8])


@pytest.mark.skipif(sys.platform == "win32", reason="has no time of change but the one restored")
def test_a_changed_file_replaces_its_entry(path, cache):
    before, status = load_vectors(path), path.stat()
    path.write_bytes(as_word2vec(WORDS, -ROWS))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_array_equal(load_vectors(path)["w0"], -ROWS[0])
    assert_array_equal(before["w0"], ROWS[0])
    assert len(list(cache.iterdir())) == 1


def test_a_damaged_entry_is_rebuilt(path, cache):
    load_vectors(path)
    (entry,) = cache.iterdir()
    os.truncate(entry, 5000)
    assert_array_equal(load_vectors(path)["w4999"], ROWS[-1])


def test_without_a_place_for_the_cache_it_warns_and_loads(path, cache):
    cache.touch()
    with pytest.warns(UserWarning, match="HMLGSN_CACHE"):
        assert_array_equal(load_vectors(path)["w1"], ROWS[1])


def test_the_cache_variable_may_start_with_a_tilde(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HMLGSN_CACHE", "~/vectors")
    load_vectors(path)
    assert len(list((tmp_path / "home/vectors").iterdir())) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have their own cache folder")
@pytest.mark.parametrize("xdg", [True, False])
def test_the_default_cache_is_the_users_cache_folder(path, tmp_path, monkeypatch, xdg):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg") if xdg else "")
    monkeypatch.delenv("HMLGSN_CACHE")
    load_vectors(path)
    assert len(list((tmp_path / ("xdg" if xdg else ".cache") / "hmlgsn_fast").iterdir())) == 1


def test_the_cache_keeps_ngrams_and_the_warning(path):
    path.write_bytes(as_fasttext([b"a", b"a"], ROWS[:50]))
    with pytest.warns(UserWarning, match="repeated") as caught:
        first, second = load_vectors(path), load_vectors(path)
    assert len(caught) == 2
    assert_array_equal(first["unseen"], second["unseen"])
