import json

import msgpack
import numpy as np
import pytest

from experiments.word_vectors import main, spacy_key
from hmlgsn_fast import load_vectors


@pytest.mark.parametrize(
    ("word", "key"), [(b"coffee", 3197928453018144401), (b"apple", 8566208034543834098)]
)
def test_keys_are_spacys(word, key):
    assert spacy_key(word) == key


def test_each_lower_cased_word_is_written_once(tmp_path):
    words = ["Apple", "apple", "Paris", "two words", "international"]
    with (tmp_path / "vectors").open("wb") as file:
        np.save(file, np.arange(10, dtype=np.float32).reshape(5, 2))
    rows = {spacy_key(word.encode()): row for row, word in enumerate(words)}
    (tmp_path / "key2row").write_bytes(msgpack.packb(rows))
    (tmp_path / "strings.json").write_text(json.dumps([*words, "no-vector"]))

    main([str(tmp_path / "new/words.bin"), "--vocab", str(tmp_path)])
    vectors = load_vectors(tmp_path / "new/words.bin")
    written = [(word, vectors[word].tolist()) for word in vectors]
    assert written == [("apple", [2, 3]), ("paris", [4, 5]), ("international", [8, 9])]


def test_a_missing_micromamba_is_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "words.bin")])
    assert capsys.readouterr().err.startswith("error: micromamba is not installed")
